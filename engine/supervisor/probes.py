"""Run a probe in a process of its own, so that a driver's crash or hang cannot harm the caller."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import cast

from keepwarm.engine.ipc import codec
from keepwarm.engine.ipc.messages import CpuPath, Result
from keepwarm.engine.ipc.probe_tasks import Task
from keepwarm.engine.types.errors import EngineError, WorkerError
from keepwarm.engine.types.model_info import ModelInfo

COMMAND = [sys.executable, "-P", "-m", "keepwarm.engine.worker.probe"]
TIMEOUT = 120.0  # seconds
SLOWEST_LOAD = 20e6  # bytes a second

Adopt = Callable[[subprocess.Popen[bytes]], None]  # hands the process to a caller that may kill it


class KilledError(WorkerError):
    """The probe was killed from outside, which does not count against what it was trying."""


def run(
    task: Task[Result], timeout: float, adopt: Adopt = lambda _: None, cpu: CpuPath | None = None
) -> Result:
    answer = codec.decode(output_of(COMMAND, codec.encode(task), timeout, adopt, cpu))
    if isinstance(answer, EngineError):
        raise answer
    return cast(Result, answer)


def timeout_for(info: ModelInfo) -> float:
    return TIMEOUT + info.size / SLOWEST_LOAD


def output_of(
    command: Sequence[str], given: bytes, timeout: float, adopt: Adopt, cpu: CpuPath | None
) -> bytes:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment(cpu)
    ) as process:
        adopt(process)
        try:
            output, errors = process.communicate(given, timeout)
        except subprocess.TimeoutExpired:
            raise WorkerError(f"The trial gave no answer in {timeout:.0f} s.") from None
        finally:
            process.kill()
    if status := process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        failure = KilledError if was_killed(status) else WorkerError
        raise failure(f"The trial ended with {ending(status)}. {last_line}".strip())
    return output


def environment(cpu: CpuPath | None) -> dict[str, str]:
    variables = os.environ | {"GGML_NO_BACKTRACE": "1"}
    if cpu:
        variables |= {"KEEPWARM_CPU_LIBRARY": str(cpu.library), "KEEPWARM_KERNELS": cpu.kernels}
    return variables


def ending(status: int) -> str:
    return signal.Signals(-status).name if status < 0 else f"status {status}"


def was_killed(status: int) -> bool:
    return -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
