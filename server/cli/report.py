"""`keepwarm doctor --report`: text to paste into an issue. It has no path, address or file name."""

import logging
import platform
from collections.abc import Iterator
from importlib.metadata import version

from keepwarm.engine.tuning.benchmark import benchmark
from keepwarm.engine.tuning.diagnostics import Findings, describe_device
from keepwarm.engine.types.errors import EngineError, NotFoundError
from keepwarm.engine.types.settings import Settings
from keepwarm.engine.types.units import format_count, format_size
from keepwarm.server.cli import measuring

TOKENS = 128  # so that a phone takes about a minute


def report(found: Findings, model: str | None, settings: Settings) -> str:
    backends = [
        f"{each.name}{' (set aside)' * bool(each.set_aside)}: {', '.join(each.devices)}"
        for each in found.backends
        if each.devices and each.name != "rpc"
    ]
    rows = {
        "keepwarm": f"{version('keepwarm')}, Python {platform.python_version()}",
        **describe_device(),
        "processor": found.processor,
        "cores": found.describe_cores(),
        "instructions": " ".join(found.instruction_sets),
        "kernels": f"{found.cpu_kernels}{' (others are set aside)' * bool(found.cpu_set_aside)}",
        "backends": "; ".join(["cpu", *backends]),
        "memory": f"{format_size(found.memory)}, {format_size(found.available_memory)} free",
        **dict(measured(model, settings)),
    }
    return "\n".join(["| | |", "| --- | --- |", *(f"| {k} | {v} |" for k, v in rows.items())])


def measured(model: str | None, settings: Settings) -> Iterator[tuple[str, str]]:
    try:
        info = measuring.find_model(model, settings)
    except NotFoundError:
        if model:
            raise
        yield "benchmark", "not run: get a model with `keepwarm pull --starter`"
        return
    logging.getLogger("keepwarm.engine").setLevel(logging.CRITICAL)  # it loads again and again
    sizes = format_count(info.parameters), info.quantization, format_size(info.size)
    yield "model", f"{info.architecture}, {', '.join(sizes)}"
    beside_server = measuring.server_is_running(settings)
    try:
        found = benchmark(info, settings, TOKENS, measuring.progress(), beside_server=beside_server)
    except EngineError as error:  # whose words may name files
        logging.getLogger("keepwarm.tuning").warning("%s", error)
        yield "benchmark", f"failed with {type(error).__name__}"
        return
    prefill, decode = found.prefill_tokens_per_second, found.decode_tokens_per_second
    yield "run on", f"{found.backend}{', beside a server' * beside_server}"
    yield f"prefill of {found.prompt_tokens}", f"{measuring.format_rate(prefill)} tokens/s"
    yield "decode", f"{measuring.format_rate(decode)} tokens/s"
    yield "resume", f"{found.resume_seconds * 1000:.0f} ms"
    yield "restart", f"{found.restart_seconds * 1000:.0f} ms"
