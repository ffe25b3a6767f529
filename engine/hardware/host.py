"""The cores and memory that this process may use: on Linux, Android, macOS and in containers."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")
# Threads synchronise after every operation, so one on a little core holds up all the others.
BIG_CAPACITY = 0.6  # the least that a big core has, as a share of a fast one's
LITTLE_CLOCK = 2_400_000  # kHz; a core that runs this fast is big, whatever its neighbours do
PHONE_THREADS = 4  # more are slower even where every core is big, as on a Snapdragon 8 Elite
GRAPHICS = (
    "sys/class/drm/card[0-9]/device/device",
    "sys/bus/pci/drivers/nvidia/0*/device",
    "sys/module/nvidia/version",
    "usr/share/vulkan/icd.d/*.json",
)


def is_android(root: Path = ROOT) -> bool:
    """`sys.platform` is "android" in Termux, but "linux" in a distribution that runs inside it."""
    return sys.platform == "android" or os.access(root / "system/bin/app_process", os.F_OK)


def default_threads(root: Path = ROOT) -> int:
    """One thread for each physical big core, within the container's quota."""
    cpus = root / "sys/devices/system/cpu"
    physical = {
        read(cpus / f"cpu{core}/topology/thread_siblings_list") or core for core in best_cores(root)
    }
    limits = [mac_performance_cores() or len(physical), *cpu_quotas(root)]
    if is_android(root):
        limits.append(PHONE_THREADS)
    return max(1, min(limits))


def best_cores(root: Path = ROOT) -> set[int]:
    """The big cores, with their SMT siblings, among those that are allowed at this moment."""
    allowed = allowed_cores()
    if intel_performance_cores := allowed & core_list(read(root / "sys/devices/cpu_core/cpus")):
        return intel_performance_cores
    cpus = root / "sys/devices/system/cpu"
    capacity = {core: read_number(cpus / f"cpu{core}/cpu_capacity") for core in allowed}
    if all(capacity.values()) and len(set(capacity.values())) > 1:
        # A lone prime core must not make its big neighbours look little.
        reference = sorted(capacity.values())[-2]
        return {core for core in allowed if capacity[core] >= BIG_CAPACITY * reference}
    clock = {core: read_number(cpus / f"cpu{core}/cpufreq/cpuinfo_max_freq") for core in allowed}
    return faster_clusters(clock) if all(clock.values()) else allowed


def faster_clusters(clock: dict[int, int]) -> set[int]:
    """Clocks understate the gap between cores, so any clearly slowest cluster counts as little."""
    slowest = min(clock.values())
    faster = {core for core in clock if clock[core] > 1.1 * slowest}
    return faster if len(faster) > 1 and slowest < LITTLE_CLOCK else set(clock)


def mac_performance_cores() -> int:
    """Only their number, as macOS lets no thread choose its core. 0 on other systems."""
    levels = [f"hw.perflevel{level}" for level in range(sysctl_number("hw.nperflevels"))]
    # An M5 Pro has its Performance cores on the second level, beneath its Super cores.
    fast = levels[:1] + [
        each for each in levels[1:] if sysctl_text(f"{each}.name") == "Performance"
    ]
    return sum(sysctl_number(f"{level}.physicalcpu") for level in fast or ["hw"])


def processor(root: Path = ROOT) -> list[str]:
    """The architecture and core names: they identify a kind of device, and never change."""
    return [os.uname().machine, *cpu_facts(root, "model name", "CPU part")]


def instruction_sets(root: Path = ROOT) -> list[str]:
    """Virtual machines with the same name for their processors can differ in these."""
    return cpu_facts(root, "flags", "Features")


def cpu_facts(root: Path, *keys: str) -> list[str]:
    lines = (line.partition(":") for line in read(root / "proc/cpuinfo").splitlines())
    return sorted({value.strip() for key, _, value in lines if key.strip() in keys})


def graphics(root: Path = ROOT) -> list[str]:
    """It changes with a graphics card or its driver's version. Reading it wakes no card."""
    files = (file for pattern in GRAPHICS for file in sorted(root.glob(pattern)))
    try:
        # Mesa's manifests name no version of the driver, but are replaced with it.
        return [f"{read(f)} {f.stat().st_mtime if f.suffix == '.json' else ''}" for f in files]
    except OSError:
        return []


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):  # macOS has none
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def core_list(text: str) -> set[int]:
    """Parse the kernel's notation, such as "0-3,8"."""
    spans = (span.split("-") for span in text.split(",") if span)
    return {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}


def cpu_quotas(root: Path) -> Iterator[int]:
    """In whole cores, rounded down: a thread that is throttled stalls all the others."""
    for group in control_groups(root, "cpu"):
        quota, _, period = read(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = read(group / "cpu.cfs_quota_us"), read(group / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():
            yield int(quota) // int(period)


def other_running_threads(root: Path = ROOT) -> int:
    """How many other threads are runnable right now. 0 on Android, which hides the count."""
    fields = read(root / "proc/loadavg").split()
    return int(fields[3].partition("/")[0]) - 1 if len(fields) > 3 else 0


def total_memory(root: Path = ROOT) -> int:
    installed = read_table(root / "proc/meminfo").get("MemTotal", 0) * 1024
    installed = installed or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(limit for limit, _ in memory_limits(root))])


def available_memory(root: Path = ROOT) -> int:
    """What can be had without swapping. Cached files count as free, mapped weights among them."""
    kilobytes = read_table(root / "proc/meminfo").get("MemAvailable")
    free = (mac_available_memory() or total_memory(root)) if kilobytes is None else kilobytes * 1024
    return max(0, min([free, *(limit - used for limit, used in memory_limits(root))]))


def mac_available_memory() -> int:
    kinds = "free", "purgeable", "pageable_external"  # the last are cached files
    pages = sum(sysctl_number(f"vm.page_{kind}_count") for kind in kinds)
    return pages * sysctl_number("hw.pagesize")


def memory_limits(root: Path) -> Iterator[tuple[int, int]]:
    """Each limit that applies, and how much of it is in use, not counting the page cache."""
    for group in control_groups(root, "memory"):
        for limit_file, usage_file, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            if limit := read_number(group / limit_file):
                counts = read_table(group / "memory.stat")
                cached = sum(counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield limit, read_number(group / usage_file) - cached


def control_groups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroups, v1 and v2, and their ancestors, whose limits bind it too."""
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(name.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def sysctl_number(name: str) -> int:
    return int.from_bytes(sysctl(name), sys.byteorder)


def sysctl_text(name: str) -> str:
    return sysctl(name).rstrip(b"\0").decode()


def sysctl(name: str) -> bytes:
    """A value from macOS's kernel. Empty if it has none of that name, and on other systems."""
    if sys.platform == "darwin":
        import ctypes  # here, as it does not load in a Python that cross-builds for Android

        value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        call = ctypes.CDLL(None).sysctlbyname
        if call(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)) == 0:
            return value.raw[: size.value]
    return b""


def read_table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def read_number(path: Path) -> int:
    text = read(path)
    return int(text) if text.isdigit() else 0


def read(path: Path) -> str:
    """Empty where the file is absent or, as on Android, forbidden."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
