"""A trial's process: it reads one message, does the task that its argument names, and answers."""

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from keepwarm.engine.ipc import messages
from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.runtimes.llama import devices
from keepwarm.engine.runtimes.llama.native import NativeError
from keepwarm.engine.runtimes.llama.outputs import outputs
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.types.errors import EngineError, ModelError, StateError
from keepwarm.engine.worker import stopwatch


def speed(load: Load) -> tuple[float, float]:
    runtime = LlamaRuntime(load, lambda *_: None, lambda: load.weights_digest or "")
    return stopwatch.prefill_rate(runtime), stopwatch.decode_rate(runtime)


def cpu(_: None) -> tuple[str, list[str]]:
    return devices.load_cpu().name, devices.cpu_features()


def head(load: Load) -> str:
    from keepwarm.engine.runtimes.llama.head.build import build  # numpy is slow to import

    return build(load)


TASKS: dict[str, Callable[[Any], object]] = {
    "cpu": cpu,
    "devices": lambda settings: [device.description for device in devices.choose(settings)],
    "outputs": outputs,
    "speed": speed,
    "head": head,
}


def main() -> NoReturn:
    # Whatever a library prints must not get into the pipe.
    up = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        answer = TASKS[sys.argv[1]](messages.decode(sys.stdin.buffer.read()))
    except EngineError as error:
        answer = error
    except OSError as error:
        answer = StateError(f"{error.filename or 'A file'} cannot be used: {error.strerror}.")
    except NativeError as error:
        answer = ModelError(f"llama.cpp could not run the model: {error}")
    with os.fdopen(up, "wb") as pipe:
        pipe.write(messages.encode(answer))
    os._exit(0)


if __name__ == "__main__":
    main()
