"""Whether a phone should be spared the work that nobody waits for."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keepwarm.engine.hardware import host

LOW, HOT = 20, 42  # percent, and degrees Celsius in the battery
TIMEOUT = 5  # seconds; without the Termux:API app, its command waits for ever


class Battery(NamedTuple):
    percent: float
    celsius: float
    is_plugged: bool

    @property
    def why_to_rest(self) -> str | None:
        if self.celsius >= HOT:
            return "the device is hot"
        return "the battery is low" if self.percent <= LOW and not self.is_plugged else None


def read_battery(root: Path = host.ROOT) -> Battery | None:
    """None where Android does not let us know. Many phones keep these files from an app."""
    if not host.is_android(root):
        return None
    with suppress(OSError, ValueError):
        folder = root / "sys/class/power_supply/battery"
        percent, tenths, status = ((folder / n).read_text() for n in ("capacity", "temp", "status"))
        return Battery(float(percent), float(tenths) / 10, status.strip() != "Discharging")
    with suppress(OSError, ValueError, LookupError, TypeError, subprocess.SubprocessError):
        told = json.loads(ask_termux_api())
        is_plugged = told["plugged"] != "UNPLUGGED"
        return Battery(float(told["percentage"]), float(told["temperature"]), is_plugged)
    return None


def ask_termux_api() -> bytes:
    with subprocess.Popen(
        ["termux-battery-status"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0
    ) as script:
        try:
            return script.communicate(timeout=TIMEOUT)[0]
        finally:
            if script.returncode is None:  # it is the script's child that waits
                os.killpg(script.pid, signal.SIGKILL)
