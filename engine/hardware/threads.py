"""How many threads compute, and on which cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keepwarm.engine.hardware import host

SAME_SPEED = 0.9  # desktop cores of one kind differ a little in their highest clock


@dataclass(frozen=True)
class Threads:
    count: int
    cores: Sequence[int] = ()  # empty: wherever the system puts them

    def __str__(self) -> str:
        return f"{self.count} on cores {spans(self.cores)}" if self.cores else str(self.count)


def usual(count: int | None = None, root: Path = host.ROOT) -> Threads:
    """The default threads. They are confined to the big cores, if there are enough of those."""
    count, best = count or host.default_threads(root), host.best_cores(root)
    return confined(count, best) if count <= len(best) else Threads(count)


def alternatives(root: Path = host.ROOT) -> list[Threads]:
    """Choices for tuning to try. Decode is often faster with fewer threads, prefill with more."""
    default, allowed, best = usual(root=root), host.allowed_cores(), host.best_cores(root)
    fewer = {default.count * quarters // 4 for quarters in (1, 2, 3)}
    more = {(default.count + len(best)) // 2, len(best), len(allowed)}
    most = min([len(allowed), *host.cpu_quotas(root)])
    found = [
        confined(count, fastest(count, best if count <= len(best) else allowed, root))
        for count in sorted({*fewer, default.count, *more})
        if 1 <= count <= most
    ]
    return [threads for threads in found if threads != default]


def still_possible(threads: Threads | None) -> Threads | None:
    """`threads`, or None if Android or taskset has since taken away cores that they need."""
    allowed = host.allowed_cores()
    fits = threads and threads.count <= len(allowed) and allowed.issuperset(threads.cores)
    return threads if fits else None


def fastest(count: int, cores: set[int], root: Path) -> set[int]:
    """The `count` fastest, and any that are as fast as the last of those."""
    cpus = root / "sys/devices/system/cpu"
    speed = {
        core: host.read_number(cpus / f"cpu{core}/cpu_capacity")
        or host.read_number(cpus / f"cpu{core}/cpufreq/cpuinfo_max_freq")
        for core in cores
    }
    slowest = sorted(speed.values())[-count]
    return {core for core in cores if speed[core] >= SAME_SPEED * slowest}


def confined(count: int, cores: set[int]) -> Threads:
    return Threads(count) if cores == host.allowed_cores() else Threads(count, tuple(sorted(cores)))


def pinned(threads: Threads) -> Threads:
    """The same with its cores listed, so that it does not inherit another pool's affinity."""
    return Threads(threads.count, threads.cores or tuple(sorted(host.allowed_cores())))


def spans(cores: Sequence[int]) -> str:
    """Format cores in the kernel's notation, such as "0-3,8"."""
    firsts = [core for core in cores if core - 1 not in cores]
    lasts = [core for core in cores if core + 1 not in cores]
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
