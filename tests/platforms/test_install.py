"""scripts/install.sh on a computer. test_termux.py has the phone."""

import sys
import sysconfig
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from subprocess import check_call

import pytest

from tests.platforms.machines import PIP, RECORD, Machine
from tests.standins import ROOT

PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
WHEEL = f"keepwarm-1.0-py3-none-{PLATFORM}.whl"
FOREIGN = "keepwarm-1.0-py3-none-android_24_arm64_v8a.whl"
SOURCE = "keepwarm-source.tar.gz"


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def write_wheel(path, says):
    files = {
        "keepwarm.py": f"def main(): print({says!r})",
        "keepwarm-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: keepwarm\nVersion: 1.0\n",
        "keepwarm-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n",
        "keepwarm-1.0.dist-info/entry_points.txt": "[console_scripts]\nkeepwarm = keepwarm:main\n",
        "keepwarm-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="a release is made from a commit")
def test_a_releases_own_installer_installs_and_updates_with_the_real_pip(tmp_path):
    machine = Machine(tmp_path / "Jo's home")
    machine.env |= {"PYTHON": sys.executable, "PIP_NO_INDEX": "1"}
    (release := machine.home / "release").mkdir()
    for build in "first build", "second build":
        write_wheel(release / WHEEL, build)
        check_call([ROOT / "scripts/release/assemble.sh", release, release])
        done = machine.install_piped(script=release / "install.sh")
        assert done.returncode == 0, done.stderr
        assert machine.run(machine.home / ".local/bin/keepwarm").stdout == f"{build}\n"
    listed = (release / "SHA256SUMS").read_text().split()[1::2]
    assert listed == [WHEEL, SOURCE, "install.sh"]


def test_it_takes_only_the_newest_wheel_for_this_machine(machine):
    older = WHEEL.replace("1.0", "0.9")
    release = machine.release(FOREIGN, WHEEL, older, "pyyaml-6.0-py3-none-any.whl", SOURCE)
    assert machine.install("--release", release).returncode == 0
    assert machine.installed() == [WHEEL]
    assert not list((machine.home / "tmp").iterdir())


def test_it_adds_the_media_extra_and_does_without_if_it_cannot(machine):
    machine.write("fakes/pip", f"{PIP}; case $* in *media]) exit 1; esac")
    done = machine.install("--release", machine.release(WHEEL))
    assert machine.calls("pip")[-1].endswith("keepwarm[media]")
    assert (done.returncode, "keepwarm[media] was left out" in done.stdout) == (0, True)


def test_it_says_how_to_reach_the_command_only_if_it_is_not_on_the_path(machine):
    machine.env["KEEPWARM_RELEASE"] = str(machine.release(WHEEL))
    (advice,) = (line for line in machine.install().stdout.splitlines() if "export" in line)
    assert machine.run("sh", "-c", f"{advice}; keepwarm --version").stdout.startswith("keepwarm")
    machine.env["PATH"] += f":{machine.home}/.local/bin"
    assert "PATH" not in machine.install().stdout


def test_it_downloads_a_release(machine):
    handler = partial(SimpleHTTPRequestHandler, directory=machine.release(WHEEL))
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        missing = machine.install(f"--release={address}missing")
        assert machine.calls() == []
        found = machine.install_piped("--release", address)
        server.shutdown()
    assert (missing.returncode, found.returncode) == (1, 0)
    assert "Could not get SHA256SUMS" in missing.stderr
    assert machine.installed() == [WHEEL]


@pytest.mark.parametrize("name", [WHEEL, SOURCE])
def test_a_file_that_does_not_match_its_hash_stops_it(machine, name):
    machine.write("bin/c++", "")
    release = machine.release(name)
    (release / name).write_text("something else")
    done = machine.install_piped("--release", release)
    assert (done.returncode, machine.calls("pip")) == (1, [])
    assert f"{name} does not match its hash" in done.stderr


def test_it_compiles_the_checkout_or_the_releases_source_when_no_wheel_fits(machine):
    release = machine.release(FOREIGN, SOURCE)
    assert "needs a C++ compiler" in machine.install("--release", release).stderr
    machine.write("bin/c++", "")
    assert machine.install("--release", release).returncode == 0
    assert machine.installed() == ["checkout"]
    assert machine.install_piped("--release", release).returncode == 0
    assert machine.installed() == [SOURCE]


def test_it_compiles_when_asked_to(machine):
    machine.write("bin/c++", "")
    assert machine.install("--compile", "--release", machine.release(WHEEL)).returncode == 0
    assert machine.installed() == ["checkout"]


@pytest.mark.parametrize(
    ("origin", "is_asked"),
    [
        ("https://github.com/owner/name", True),
        ("https://user:secret@github.com/owner/name.git/", True),
        ("git@github.com:owner/name.git", True),
        ("ssh://git@github.com/owner/name.git", True),
        ("https://example.com/owner/name.git", False),
        ("/srv/github.com/owner/name", False),
    ],
)
def test_a_checkout_asks_its_origin_for_a_release_and_compiles_without(machine, origin, is_asked):
    machine.write("bin/curl", f"{RECORD}; exit 22")
    machine.write("bin/c++", "")
    machine.run("git", "-C", machine.checkout, "remote", "add", "origin", origin)
    assert machine.install().returncode == 0
    address = "https://github.com/owner/name/releases/latest/download/SHA256SUMS"
    assert [call.split()[-1] for call in machine.calls("curl")] == [address] * is_asked
    assert machine.installed() == ["checkout"]


def test_it_refuses_before_it_changes_anything(machine):
    assert "--release" in machine.install_piped().stderr
    assert "Usage" in machine.install("--release").stderr
    machine.write("bin/python3", "exit 1")
    assert "Python 3.11" in machine.install().stderr
    assert machine.calls() == []
    assert not (machine.home / ".local").exists()


@pytest.mark.parametrize(
    ("status", "flags", "actions"),
    [
        (4, [], []),
        (4, ["--service"], ["install"]),
        (3, [], []),
        (3, ["--service"], ["restart"]),
        (0, [], ["restart"]),
        (0, ["--service"], ["restart"]),
    ],
)
def test_a_service_is_restarted_and_never_installed_over(machine, status, flags, actions):
    machine.write("fakes/keepwarm", f'[ "$2" != status ] || exit {status}; {RECORD}')
    assert machine.install("--release", machine.release(WHEEL), *flags).returncode == 0
    assert [call.split()[2] for call in machine.calls("keepwarm service")] == actions


def test_an_unpacked_archive_does_not_ask_the_repository_around_it(machine):
    machine.write("bin/curl", f"{RECORD}; exit 22")
    (machine.checkout / ".git").rename(machine.home / ".git")
    machine.run("git", "remote", "add", "origin", "https://github.com/owner/dotfiles")
    assert "No release has a wheel" in machine.install().stdout
    assert machine.calls("curl") == []
