"""Home folders to install into, with stand-ins for the system's commands and for pip."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.standins import ROOT

RECORD = 'echo "${0##*/}" "$@" >>"$HOME/calls"'
TOOLS = "awk cat chmod cp curl cut dirname env git ln mkdir mktemp mv rm sed sh sleep uname"
RUNIT = "runsv runsvdir sv svlogd"
# Python is real, but for venv and pip, and for the platform that it judges wheels by.
PYTHON = f"""
case $* in
    "-m venv "*)
        {RECORD}
        for venv; do :; done
        mkdir -p "$venv/bin" && cp "$0" "$venv/bin/python" ;;
    "-I -m pip "*) shift 3; VENV=${{0%/bin/python}} exec "$HOME/fakes/pip" "$@" ;;
    "-I - "*) exec "{sys.executable}" -c "$POSE
exec(open(0).read())" "$3" ;;
    *) exec "{sys.executable}" "$@" ;;
esac
"""
PIP = f'{RECORD}; env >"$HOME/environment"; cp "$HOME/fakes/keepwarm" "$VENV/bin"'
POSE_AS_ANDROID = """
import platform, sysconfig, types
platform.system = lambda: "Android"
platform.android_ver = lambda: types.SimpleNamespace(api_level=24)
sysconfig.get_platform = lambda: "android-24-arm64_v8a"
"""


class Machine:
    """It has no compiler and no service manager."""

    def __init__(self, home):
        self.home = home
        self.write("bin/python3", PYTHON)
        self.write("fakes/pip", PIP)
        self.write("fakes/keepwarm", f'exec "{sys.executable}" -m keepwarm "$@"')
        for tool in f"{TOOLS} {RUNIT}".split():
            if found := shutil.which(tool):
                (home / "bin" / tool).symlink_to(found)
        (home / "tmp").mkdir()
        self.env = {"HOME": str(home), "PATH": str(home / "bin"), "TMPDIR": str(home / "tmp")}
        # A checkout with no origin, so that no test goes looking for a real release.
        self.checkout = home / "checkout"
        shutil.copytree(ROOT / "scripts", self.checkout / "scripts")
        self.write("checkout/vendor/fetch.py", "")
        self.run("git", "init", self.checkout)

    def write(self, name, body):
        (script := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        script.unlink(missing_ok=True)  # it may be a link to the real command
        script.write_text(f"#!/bin/sh\n{body}\n")
        script.chmod(0o755)

    def run(self, *words, **options):
        options |= {"capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(words, cwd=self.home, env=self.env, **options)

    def install(self, *flags):
        return self.run(self.checkout / "scripts/install.sh", *flags)

    def install_piped(self, *flags, script=ROOT / "scripts/install.sh"):
        return self.run("sh", "-s", "--", *flags, input=script.read_text())

    def calls(self, start=""):
        (record := self.home / "calls").touch()
        return [call for call in record.read_text().splitlines() if call.startswith(start)]

    def installed(self):
        """The names of the files and folders that pip was last given."""
        words = [call for call in self.calls("pip") if "[media]" not in call][-1].split()[2:]
        return [word.rpartition("/")[2] for word in words if not word.startswith("-")]

    def release(self, *names):
        (folder := self.home / "a release").mkdir()
        for name in names:
            (folder / name).write_text(name)
        sums = (f"{hashlib.sha256(name.encode()).hexdigest()}  {name}\n" for name in names)
        (folder / "SHA256SUMS").write_text("".join(sums))
        return folder


class Termux(Machine):
    def __init__(self, home):
        super().__init__(home)
        self.service = home / "var/service/keepwarm"
        for name in "pkg", "termux-wake-lock", "termux-wake-unlock":
            self.write(f"bin/{name}", RECORD)
        self.write("bin/python", PYTHON)
        self.write("etc/profile.d/start-services.sh", "")
        self.write("share/termux-services/svlogger", 'exec svlogd "$PREFIX/log"')
        for folder in (self.service.parent, home / "log"):
            folder.mkdir(parents=True)
        self.env |= {"PREFIX": str(home), "POSE": POSE_AS_ANDROID}

    def packages(self):
        return {word for call in self.calls("pkg install") for word in call.split()}

    def holds_wake_lock(self):
        return self.calls("termux-wake")[-1] == "termux-wake-lock"

    def server_process(self):
        return psutil.Process(int((self.service / "supervise/pid").read_text()))

    @contextmanager
    def runit(self):
        if not shutil.which("runsvdir"):
            pytest.skip("needs runit")
        daemon = psutil.Popen(["runsvdir", os.fspath(self.service.parent)], env=self.env)
        try:
            yield daemon
        finally:
            for process in [daemon, *daemon.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            daemon.wait()
