import ctypes
import os
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from keepwarm.engine.hardware import android, host, threads
from keepwarm.engine.hardware.battery import read_battery
from tests.serving import wait_until

GB = 1 << 30
ANDROID = {"system/bin/app_process": ""}
MEMINFO = {"proc/meminfo": "MemTotal:  16777216 kB\nMemFree: 1024 kB\nMemAvailable: 8388608 kB\n"}


def per_core(name, values):
    return {f"sys/devices/system/cpu/cpu{core}/{name}": value for core, value in enumerate(values)}


def capacities(*values):
    return per_core("cpu_capacity", values)


def clocks(*megahertz):
    return per_core("cpufreq/cpuinfo_max_freq", [1000 * value for value in megahertz])


def siblings(*lists):
    return per_core("topology/thread_siblings_list", lists)


@pytest.fixture(autouse=True)
def _on_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def build(files, allowed=range(8)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return tmp_path

    return build


DIMENSITY_900 = ANDROID | capacities(*[380] * 6, 1024, 1024)
DIMENSITY_900_CLOCKS = ANDROID | clocks(*[2000] * 6, 2400, 2400)
SNAPDRAGON_8_ELITE = ANDROID | capacities(*[765] * 6, 1024, 1024)
SNAPDRAGON_8_ELITE_CLOCKS = ANDROID | clocks(*[3532] * 6, 4320, 4320)
MACHINES = {
    "Dimensity 900": (DIMENSITY_900, {6, 7}, 2),
    "Dimensity 900, clocks only": (DIMENSITY_900_CLOCKS, {6, 7}, 2),
    "Snapdragon 8 Elite": (SNAPDRAGON_8_ELITE, set(range(8)), 4),
    "Snapdragon 8 Elite, clocks only": (SNAPDRAGON_8_ELITE_CLOCKS, set(range(8)), 4),
    "one prime core": (ANDROID | capacities(*[200] * 4, 600, 600, 600, 1024), {4, 5, 6, 7}, 4),
    "SMT": (siblings(*["0,4", "1,5", "2,6", "3,7"] * 2), set(range(8)), 4),
    "two favoured cores": (clocks(5000, 5000, *[4400] * 6), set(range(8)), 8),
    "Intel hybrid": (
        {"sys/devices/cpu_core/cpus": "0-3"} | siblings("0-1", "0-1", "2-3", "2-3"),
        {0, 1, 2, 3},
        2,
    ),
    "nothing readable": ({}, set(range(8)), 8),
}


@pytest.mark.parametrize(("files", "cores", "count"), MACHINES.values(), ids=MACHINES)
def test_threads_follow_the_big_physical_cores(machine, files, cores, count):
    root = machine(files)
    assert (host.best_cores(root), host.default_threads(root)) == (cores, count)


@pytest.mark.parametrize("files", [DIMENSITY_900, DIMENSITY_900_CLOCKS])
@pytest.mark.parametrize(
    ("allowed", "choice"),
    [
        ("0-7", "2 on cores 6-7"),
        ("0,6-7", "2 on cores 6-7"),
        ("0-6", "4"),  # four little cores do more than a lone big one
        ("0-5", "4"),
        ("0-2", "3"),
        ("0", "1"),
    ],
)
def test_a_dimensity_900_follows_the_allowed_cores(machine, files, allowed, choice):
    assert str(threads.usual(root=machine(files, host.core_list(allowed)))) == choice


@pytest.mark.parametrize("files", [SNAPDRAGON_8_ELITE, SNAPDRAGON_8_ELITE_CLOCKS])
@pytest.mark.parametrize(("allowed", "choice"), [("0-7", "4"), ("0-5", "4"), ("0-1,7", "3")])
def test_a_snapdragon_8_elite_follows_the_allowed_cores(machine, files, allowed, choice):
    assert str(threads.usual(root=machine(files, host.core_list(allowed)))) == choice


def test_tuning_tries_a_snapdragons_two_prime_cores_and_all_eight(machine):
    tried = threads.alternatives(machine(SNAPDRAGON_8_ELITE))
    assert {"2 on cores 6-7", "8"} <= set(map(str, tried))


@pytest.mark.parametrize(
    ("membership", "files", "count"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "350000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/docker/1f",
            {"cpu/cpu.cfs_quota_us": 2000, "cpu/cpu.cfs_period_us": 1000},
            2,
        ),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, 64),
    ],
)
def test_threads_stay_within_a_containers_quota(machine, membership, files, count):
    assert host.default_threads(machine(cgroup(membership, files), range(64))) == count


def cgroup(membership, files):
    mounted = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    return mounted | {"proc/self/cgroup": membership}


V2 = {"memory.max": 4 * GB, "memory.current": 3 * GB, "memory.stat": f"active_file {2 * GB}"}
V1 = {"memory/memory.limit_in_bytes": 2 * GB, "memory/memory.usage_in_bytes": GB}


@pytest.mark.parametrize(
    ("membership", "files", "total", "available"),
    [
        ("0::/", {"memory.max": "max"}, 16, 8),
        ("0::/", V2, 4, 3),
        ("7:memory:/", V1, 2, 1),
        ("7:memory:/", V1 | {"memory/memory.limit_in_bytes": 2**63 - 4096}, 16, 8),
    ],
)
def test_memory_is_the_least_of_host_and_container(machine, membership, files, total, available):
    root = machine(MEMINFO | cgroup(membership, files))
    assert (host.total_memory(root), host.available_memory(root)) == (total * GB, available * GB)


def test_a_system_with_no_proc_and_no_affinity_still_has_answers(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert host.default_threads(tmp_path) == os.cpu_count()
    assert host.available_memory(tmp_path) == host.total_memory(tmp_path) > 0


@pytest.fixture
def mac(tmp_path, monkeypatch):
    """Gives the root of a Mac whose kernel has these values: text, or numbers of 32 bits."""

    def build(cores, values):
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)
        def sysctlbyname(name, out, size, *_):
            if (value := values.get(name.decode())) is None:
                return -1
            raw = f"{value}\0".encode() if isinstance(value, str) else bytes(ctypes.c_int32(value))
            ctypes.memmove(out, raw, len(raw))
            ctypes.c_size_t.from_address(size).value = len(raw)
            return 0

        monkeypatch.setattr(sys, "platform", "darwin")
        monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        monkeypatch.delattr(os, "sched_getaffinity", raising=False)
        return tmp_path

    return build


@pytest.mark.parametrize(
    ("levels", "count"),
    [
        ({"Performance": 4, "Efficiency": 4}, 4),  # M1
        ({"Performance": 8, "Efficiency": 4}, 8),  # M2 Pro
        ({"Super": 4, "Efficiency": 6}, 4),  # M5
        ({"Super": 6, "Performance": 12}, 18),  # M5 Max
        ({"Super": 2, "Performance": 4, "Efficiency": 6}, 6),
    ],
)
def test_a_mac_computes_on_as_many_threads_as_it_has_fast_cores(mac, levels, count):
    values = {"hw.nperflevels": len(levels), "hw.physicalcpu": sum(levels.values())}
    for level, (name, cores) in enumerate(levels.items()):
        values |= {f"hw.perflevel{level}.name": name, f"hw.perflevel{level}.physicalcpu": cores}
    assert threads.usual(root=mac(sum(levels.values()), values)) == threads.Threads(count)


def test_an_intel_mac_has_a_thread_for_each_physical_core(mac):
    assert host.default_threads(mac(12, {"hw.physicalcpu": 6})) == 6


def test_a_macs_available_memory_is_what_is_free_or_only_cached(mac):
    pages = {"free": 900, "purgeable": 600, "pageable_external": 8500, "pageable_internal": 70000}
    values = {f"vm.page_{kind}_count": count for kind, count in pages.items()}
    assert host.available_memory(mac(8, values | {"hw.pagesize": 16384})) == 10000 * 16384


def test_android_is_known_by_its_files_or_by_python(tmp_path, machine, monkeypatch):
    assert (host.is_android(tmp_path), android.advice(tmp_path)) == (False, [])
    assert host.is_android(machine(ANDROID))
    monkeypatch.setattr(sys, "platform", "android")
    assert host.is_android(tmp_path / "nothing readable")


@pytest.mark.parametrize(
    ("level", "monitor", "settings"),
    [
        (30, "", ["Battery optimization"]),
        (31, "", ["Unrestricted", "max_phantom_processes 2147483647"]),
        (32, "", ["Unrestricted", "Run `adb shell settings put global"]),
        (33, "", ["Unrestricted", "Run `adb shell settings put global"]),
        (34, "true", ["Unrestricted", "Disable child process restrictions"]),
        (36, "false", ["Unrestricted"]),
        (None, "", ["Unrestricted", "Disable child process restrictions"]),
    ],
)
def test_advice_suits_the_version_of_android(machine, monkeypatch, level, monitor, settings):
    root = machine(ANDROID)
    monkeypatch.setenv("PATH", str(root))
    if level:
        cases = f"ro.build.version.sdk) echo {level};; *_monitor_phantom_procs) echo {monitor};;"
        (root / "getprop").write_text(f"#!/bin/sh\ncase $1 in {cases} esac")
        (root / "getprop").chmod(0o755)
    for setting, line in zip(["termux-wake-lock", *settings], android.advice(root), strict=True):
        assert setting in line


@pytest.mark.parametrize(
    ("capacity", "tenths", "status", "why"),
    [
        (80, 310, "Discharging", None),
        (15, 310, "Discharging", "the battery is low"),
        (15, 310, "Charging", None),
        (80, 440, "Charging", "the device is hot"),
    ],
)
def test_a_phone_rests_when_low_or_hot(machine, capacity, tenths, status, why):
    told = {"capacity": capacity, "temp": tenths, "status": status}
    root = machine(ANDROID | {f"sys/class/power_supply/battery/{k}": v for k, v in told.items()})
    assert read_battery(root).why_to_rest == why


def test_termux_api_tells_of_the_battery_where_the_files_do_not(machine, monkeypatch):
    answer = '{"percentage": 9, "plugged": "UNPLUGGED", "temperature": 30.5}'
    root = machine(ANDROID | {"bin/termux-battery-status": f"#!/bin/sh\necho '{answer}'"})
    monkeypatch.setenv("PATH", str(root / "bin"))
    assert read_battery(root) is None
    (root / "bin/termux-battery-status").chmod(0o755)
    assert read_battery(root) == (9, 30.5, False)


def test_termux_api_without_its_app_leaves_no_process_behind(machine, monkeypatch):
    script = '#!/bin/sh\nsleep 600 &\necho $! >"$0.new" && mv "$0.new" "$0.child"\nwait'
    root = machine(ANDROID | {"bin/termux-battery-status": script})
    (root / "bin/termux-battery-status").chmod(0o755)
    monkeypatch.setenv("PATH", str(root / "bin"), prepend=os.pathsep)
    noted, children = root / "bin/termux-battery-status.child", []

    def time_out(process, timeout):
        wait_until(noted.exists)
        children.append(psutil.Process(int(noted.read_text())))
        raise subprocess.TimeoutExpired(process.args, timeout)

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return children[0].status() == psutil.STATUS_ZOMBIE
        return True

    monkeypatch.setattr(subprocess.Popen, "communicate", time_out)
    assert read_battery(root) is None
    wait_until(has_ended)
