"""The Android settings that keep a server alive. An app may read few of them, and change none."""

import subprocess
from pathlib import Path

from keepwarm.engine.hardware import host

ANDROID_12, ANDROID_12L, ANDROID_14 = 31, 32, 34  # API levels
MONITOR_PROPERTY = "persist.sys.fflag.override.settings_enable_monitor_phantom_procs"

WAKE_LOCK = (
    "Wake lock: without one, Android stops the processor when the screen goes off. "
    "Run `termux-wake-lock`, or use the service, which does: `keepwarm service install`."
)
BATTERY = "Battery: Android may freeze Termux in the background. In Settings > Apps > {}."
UNRESTRICTED = BATTERY.format("Termux > Battery, choose Unrestricted")
NOT_OPTIMIZED = BATTERY.format("Special app access > Battery optimization, exempt Termux")

PHANTOMS = "Phantom processes: Android kills an app's child processes when they are busy or many."
MONITOR_COMMAND = "`adb shell settings put global settings_enable_monitor_phantom_procs false`"
BY_SWITCH = (
    f"{PHANTOMS} In Settings > System > Developer options, turn on Disable child process "
    f"restrictions, and leave Developer options on. Or run {MONITOR_COMMAND} once."
)
BY_COMMAND = f"{PHANTOMS} Run {MONITOR_COMMAND} once."
ONLY_THE_COUNT = (
    f"{PHANTOMS} Android 12 can lift only the limit on their number. After each reboot, run "
    "`adb shell device_config set_sync_disabled_for_tests until_reboot` and then "
    "`adb shell device_config put activity_manager max_phantom_processes 2147483647`."
)


def advice(root: Path = host.ROOT) -> list[str]:
    """What to change on this version of Android. Nothing on other systems."""
    if not host.is_android(root):
        return []
    sdk = system_property("ro.build.version.sdk")
    level = int(sdk) if sdk.isdigit() else ANDROID_14
    if level < ANDROID_12:
        return [WAKE_LOCK, NOT_OPTIMIZED]
    if level < ANDROID_12L:
        return [WAKE_LOCK, UNRESTRICTED, ONLY_THE_COUNT]
    if system_property(MONITOR_PROPERTY) == "false":
        return [WAKE_LOCK, UNRESTRICTED]
    return [WAKE_LOCK, UNRESTRICTED, BY_COMMAND if level < ANDROID_14 else BY_SWITCH]


def system_property(name: str) -> str:
    """Empty where it cannot be read. Termux's `platform.android_ver` always reports level 24."""
    try:
        found = subprocess.run(["getprop", name], capture_output=True, text=True, check=False)
    except OSError:
        return ""
    return found.stdout.strip()
