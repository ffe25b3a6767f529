"""`keepwarm service`, with stand-ins for systemctl and launchctl, and with the real runit."""

import json
import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keepwarm.server.cli.commands.service.manager import Job
from keepwarm.server.cli.commands.service.runit import run_script
from keepwarm.server.cli.commands.service.systemd import LAUNCHER, unit
from tests.engine.models.files import write_gguf
from tests.platforms.machines import RECORD, Machine, Termux
from tests.serving import wait_until
from tests.user import KEEPWARM

AWKWARD = [
    "two words",
    "it's",
    '"quoted"',
    "100%h",
    "$HOME ${x}",
    "back\\",
    "a\nb",
    ";",
    "<é&>",
    "",
]
SERVE = [sys.executable, "-P", "-m", "keepwarm", "serve"]
SYSTEMCTL = f"""{RECORD}
case $2 in
    start | restart) : >"$HOME/running" ;;
    stop) rm -f "$HOME/running" ;;
    is-active) [ -e "$HOME/running" ] ;;
esac"""
# Like the real one, it lists a job for a while after bootout, and will not load a listed job.
LAUNCHCTL = f"""{RECORD}
cd "$HOME"
case $1 in
    bootstrap) [ ! -e running ] && [ ! -e leaving ] && [ -e "$3" ] && : >running || exit 5 ;;
    bootout) mv running leaving ;;
    kickstart) [ -e running ] ;;
    print) if [ -e running ]; then echo "state = running"; else rm leaving || exit 113; fi ;;
esac"""
UNIT, AGENT = ".config/systemd/user/keepwarm.service", "Library/LaunchAgents/keepwarm.plist"


def service(machine, *words, status=0):
    done = machine.run(*KEEPWARM, "service", *words)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def linux(tmp_path):
    (machine := Machine(tmp_path)).write("bin/systemctl", SYSTEMCTL)
    return machine


@pytest.fixture
def mac(tmp_path):
    (machine := Machine(tmp_path)).write("bin/launchctl", LAUNCHCTL)
    return machine


def agent(mac):
    return plistlib.loads((mac.home / AGENT).read_bytes())


@pytest.mark.parametrize(("system", "definition"), [("linux", UNIT), ("mac", AGENT)])
def test_it_is_installed_stopped_started_and_removed(request, system, definition):
    machine = request.getfixturevalue(system)
    assert "service install" in service(machine, "start", status=1)
    for _ in range(2):
        service(machine, "install")
    assert "--starter" in (machine.home / definition).read_text()
    assert (machine.home / definition).stat().st_mode & 0o077 == 0
    assert "is running" in service(machine)
    service(machine, "stop")
    assert "not running" in service(machine, "status", status=3)
    for action in "start", "start", "restart":
        service(machine, action)
        assert (machine.home / "running").exists()
    for _ in range(2):
        service(machine, "remove")
    assert not (machine.home / "running").exists()
    assert "not installed" in service(machine, "status", status=4)


def test_systemd_is_told_to_start_it_at_login_until_it_is_removed(linux):
    service(linux, "install")
    service(linux, "remove")
    assert [call.removeprefix("systemctl --user ") for call in linux.calls()] == [
        "show-environment",
        f"enable {linux.home / UNIT}",
        "restart keepwarm.service",
        "stop keepwarm.service",
        "disable keepwarm.service",
        "daemon-reload",
    ]


KEPT = {
    "KEEPWARM_API_KEY": "sesame",
    "HF_TOKEN": "hf_sesame",
    "https_proxy": "http://jo:sesame@127.0.0.1:9",
    "NO_PROXY": "localhost",
    "LD_LIBRARY_PATH": "/opt/cuda/lib",
    "ADSP_LIBRARY_PATH": "/a;/b",
    "GGML_VK_VISIBLE_DEVICES": "1",
    "VK_DRIVER_FILES": "/a driver.json",
    "CUDA_VISIBLE_DEVICES": "",
    "MESA_VK_DEVICE_SELECT": "1002:73bf!",
}


def test_systemds_unit_has_no_secret_and_its_server_gets_them_all(linux):
    linux.env |= KEPT | {"GGML_É": "no shell exports this"}
    assert "sesame" not in service(linux, "install") + (linux.home / UNIT).read_text()
    variables = (linux.home / UNIT).with_suffix(".env")
    assert variables.stat().st_mode & 0o077 == 0
    seen = subprocess.check_output([*LAUNCHER, variables, "/", shutil.which("env")], env={})
    assert {f"{name}={value}" for name, value in KEPT.items()} < set(seen.decode().splitlines())
    service(linux, "remove")
    assert not variables.exists()


@pytest.mark.parametrize("value", ["pasted\x1b[201~", "from Windows\r"])
def test_launchd_gets_a_value_that_xml_cannot_hold(mac, value):
    mac.env["HF_TOKEN"] = value
    service(mac, "install")
    assert agent(mac)["EnvironmentVariables"]["HF_TOKEN"] == value


def test_launchd_refuses_what_is_not_text_and_shows_no_secret(mac):
    mac.env["HF_TOKEN"] = os.fsdecode(b"sesame\xff")
    said = service(mac, "install", status=1)
    assert "UTF-8" in said
    assert "sesame" not in said
    assert not (mac.home / AGENT).exists()


def test_it_keeps_the_flags_and_only_the_variables_that_the_server_depends_on(mac):
    mac.env |= KEPT | {"OTHER_SECRET": "x"}
    write_gguf(mac.home / ".local/share/keepwarm/models/a-model.gguf")
    flags = ["--port", "9000", "a-model", "--system", " ".join(AWKWARD), "--threads=2"]
    assert "sesame" not in service(mac, "install", *flags)
    assert agent(mac)["ProgramArguments"] == [*SERVE, *flags]
    assert agent(mac)["EnvironmentVariables"] == KEPT


@pytest.mark.parametrize(
    ("flags", "folder"),
    [
        (["--port", "9000", "--state", "~/state"], "."),
        (["--state=new"], "project"),
        (["model.gguf"], "project"),
    ],
)
def test_it_depends_on_the_current_folder_only_for_a_relative_path(mac, flags, folder):
    write_gguf(mac.home / "project/model.gguf")
    mac.run("sh", "-c", 'cd project && "$@"', "sh", *KEEPWARM, "service", "install", *flags)
    assert Path(agent(mac)["WorkingDirectory"]) == mac.home / folder


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["--prot", "1"], 2, "unrecognised: --prot"),
        (["--port", "many"], 1, "--port must be"),
        (["--models", "nowhere"], 1, "nowhere is not a folder"),
        (["./missing.gguf"], 1, "missing.gguf"),
        (["falcon"], 1, "no model 'falcon'"),
        (["--help"], 0, "usage: keepwarm service install"),
    ],
)
def test_a_mistake_or_a_call_for_help_installs_nothing(linux, flags, status, said):
    assert said in service(linux, "install", *flags, status=status)
    assert linux.calls() == []


def test_a_broken_config_stops_an_install_but_not_a_removal(linux):
    service(linux, "install")
    linux.write(".config/keepwarm/config.toml", "port =")
    assert "not valid TOML" in service(linux, "install", status=1)
    assert "removed" in service(linux, "remove")


def test_without_a_service_manager_it_says_so_and_writes_nothing(linux):
    linux.write("bin/systemctl", "echo Failed to connect to bus >&2; exit 1")
    assert "Failed to connect to bus" in service(linux, "install", status=1)
    (linux.home / "bin/systemctl").unlink()
    assert "needs systemd, launchd or Termux" in service(linux, "install", status=1)
    assert not (linux.home / UNIT).exists()


@pytest.fixture
def awkward_job(tmp_path):
    (folder := tmp_path / "".join(AWKWARD)).mkdir()
    script = "import json, os, sys; print(json.dumps([os.getcwd(), os.getenv('K'), sys.argv[1:]]))"
    return Job([sys.executable, "-c", script, *AWKWARD], folder, {"K": "".join(AWKWARD)})


def test_runits_script_passes_every_word_on_unchanged(awkward_job):
    script = run_script(awkward_job).replace("termux-wake-lock", ":")
    seen = json.loads(subprocess.check_output(["sh", "-c", script]))
    assert seen == [str(awkward_job.folder), "".join(AWKWARD), AWKWARD]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_reads_every_word_of_the_unit_unchanged(awkward_job, tmp_path):
    (path := tmp_path / "keepwarm.service").write_text(unit(awkward_job, tmp_path / "a.env"))

    def verify(level):
        env = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path), "SYSTEMD_LOG_LEVEL": level}
        command = ["systemd-analyze", "--user", "verify", path]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    assert "keepwarm.service" not in verify("warning").stderr
    dump = verify("debug").stdout
    # The dump quotes as a shell does, but writes a newline as \n. $$ becomes $ only at the start.
    line = dump.partition("Command Line: ")[2].partition("\n")[0]
    words = [word.replace("\\$", "$").replace("$$", "$") for word in shlex.split(line)]
    wanted = [*LAUNCHER, str(tmp_path / "a.env"), str(awkward_job.folder), *awkward_job.command]
    assert words == [word.replace("\n", "\\n") for word in wanted]


def test_runit_runs_it_with_the_wake_lock_and_leaves_nothing_behind(tmp_path):
    termux = Termux(tmp_path)
    logger = tmp_path / "share/termux-services/svlogger"
    logger.rename(tmp_path / "package")
    termux.write("bin/pkg", f'{RECORD}; cp "$HOME/package" "{logger}"')

    def starts():
        log = tmp_path / "log/current"
        return log.read_text().count("http://127.0.0.1") if log.exists() else 0

    with termux.runit() as daemon:
        service(termux, "install", "--port", "0")
        assert termux.calls("pkg") == ["pkg install -y termux-services"]
        wait_until(starts)
        assert termux.holds_wake_lock()
        assert "is running" in service(termux)

        service(termux, "stop")
        assert not termux.holds_wake_lock()
        service(termux, "status", status=3)

        before = starts()
        service(termux, "install", "--port", "0", "--threads", "1")
        wait_until(lambda: starts() > before)
        assert termux.server_process().cmdline()[-2:] == ["--threads", "1"]

        service(termux, "remove")
        assert not termux.holds_wake_lock()
        assert list(termux.service.parent.iterdir()) == []
        wait_until(lambda: not daemon.children())
