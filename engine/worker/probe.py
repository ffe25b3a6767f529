"""A probe's process: it reads one task, performs it, and answers."""

import os
import sys
from typing import NoReturn

from keepwarm.engine.ipc import codec
from keepwarm.engine.ipc.probe_tasks import (
    ComputeOutputs,
    Cpu,
    DescribeCpu,
    ListDevices,
    MeasureGpus,
    MeasureRates,
    Rates,
)
from keepwarm.engine.runtimes.llama import devices
from keepwarm.engine.runtimes.llama.native import NativeError
from keepwarm.engine.runtimes.llama.outputs import outputs
from keepwarm.engine.runtimes.llama.runtime import LlamaRuntime
from keepwarm.engine.types.errors import EngineError, ModelError, StateError
from keepwarm.engine.worker import stopwatch


def perform(task: object) -> object:
    match task:
        case DescribeCpu():
            return Cpu(devices.load_cpu().name, devices.cpu_features())
        case ListDevices(settings):
            return [device.description for device in devices.choose(settings)]
        case MeasureGpus(settings):
            return devices.own_memory(settings)
        case ComputeOutputs(load):
            return outputs(load)
        case MeasureRates(load):
            runtime = LlamaRuntime(load, lambda *_: None, lambda: "")  # nothing is saved
            return Rates(stopwatch.prefill_rate(runtime), stopwatch.decode_rate(runtime))
    raise TypeError(f"{type(task).__name__} is not a probe's task")


def main() -> NoReturn:
    # Whatever a library prints must not get into the pipe.
    up = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        answer = perform(codec.decode(sys.stdin.buffer.read()))
    except EngineError as error:
        answer = error
    except OSError as error:
        answer = StateError(f"{error.filename or 'A file'} cannot be used: {error.strerror}.")
    except NativeError as error:
        answer = ModelError(f"llama.cpp could not run the model: {error}")
    with os.fdopen(up, "wb") as pipe:
        pipe.write(codec.encode(answer))
    os._exit(0)


if __name__ == "__main__":
    main()
