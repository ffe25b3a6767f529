"""How a model is to run: the user's settings, over what tuning chose, over the defaults."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from keepwarm.engine.hardware import host, threads
from keepwarm.engine.hardware.libraries import backend_libraries
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc.messages import Load
from keepwarm.engine.models import footprint, starter
from keepwarm.engine.models import head_file as head_file
from keepwarm.engine.sessions.manager.storage import SESSIONS
from keepwarm.engine.supervisor.tuned import FOLDER, Choice
from keepwarm.engine.types.errors import InsufficientMemoryError, ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import ModelSettings, Settings, named_backend, overlay
from keepwarm.engine.types.units import format_size

PARALLEL = 4
LONGEST_EMBEDDING_INPUT = 8192


class Allowance(NamedTuple):
    memory: float  # the share of the device's that models may take
    roomy: float  # the share of that to which a context that we choose may bring a model
    context: int  # the largest that we choose


DESKTOP = Allowance(0.85, 0.6, 32768)
PHONE = Allowance(0.6, 0.8, 8192)  # Android and the chat app need the rest, and kill to get it


@dataclass(frozen=True)
class Plan:
    load: Load
    memory: int
    needs_rpc: bool = False  # it does not fit on this machine alone


def allowance() -> Allowance:
    return PHONE if host.is_android() else DESKTOP


def memory_budget(settings: Settings) -> int:
    return settings.max_memory or int(allowance().memory * host.total_memory())


def make_plan(info: ModelInfo, settings: Settings, tuned: Choice) -> Plan:
    own = overlay(starter.defaults_for(info), settings.for_model(info.id))
    tuned = tuned.beneath(own)
    chosen, parallel = name_backends(info, tuned.fill(own)), own.parallel or PARALLEL
    copies, budget = 2 if chosen.prefill_backend else 1, memory_budget(settings)
    roomy = int(allowance().roomy * budget / copies)
    context = own.context or min(
        footprint.default_context(info, chosen.kv_type, roomy, parallel), allowance().context
    )
    if info.kind == "embedding":  # its context holds one input, not many chats
        context = min(context, info.trained_context or context, LONGEST_EMBEDDING_INPUT)
    if info.format == "pte":  # its cache was sized when it was exported
        context = min(context, info.trained_context or context)
    decode, prefill = thread_pools(tuned, own.threads)
    load = Load(
        model=info.id,
        files=info.files,
        embedding=info.kind == "embedding",
        settings=chosen,
        context=context,
        decode_threads=decode,
        prefill_threads=prefill,
        parallel=parallel,
        sessions=settings.state / SESSIONS,
        heads=settings.state / FOLDER,
        kernels=tuned.kernels,
    )

    def needed(part: ModelInfo) -> int:
        return footprint.memory_needed(part, context, chosen.kv_type, parallel, chosen.batch)

    if chosen.backend == "rpc" and copies == 1 and needed(info) > budget:
        local = replace(info, size=0, kv_per_token=0, windowed_kv_per_token=0)
        return Plan(load, needed(local), needs_rpc=True)
    memory = copies * needed(info)
    if chosen.approximate_head:  # beside the exact one, which some requests need
        memory += head_file.size_of(info.vocabulary, info.width)
    return Plan(load, memory)


def name_backends(info: ModelInfo, chosen: ModelSettings) -> ModelSettings:
    if info.format == "pte":  # it names its own
        return replace(chosen, backend="cpu", prefill_backend=None)
    backend, prefill = named_backend(chosen), (chosen.prefill_backend or "").lower() or None
    apart = prefill != backend and info.kind != "embedding"
    return replace(chosen, backend=backend, prefill_backend=prefill if apart else None)


def thread_pools(tuned: Choice, count: int | None) -> tuple[Threads, Threads]:
    usual = threads.usual(count)
    decode = threads.still_possible(tuned.decode_threads) or usual
    prefill = threads.still_possible(tuned.prefill_threads) or usual
    if not decode.cores and not prefill.cores:
        return decode, prefill
    # The pools share their first thread, which one of them would leave confined for the other.
    return threads.pinned(decode), threads.pinned(prefill)


def require_possible(info: ModelInfo, plan: Plan, settings: Settings) -> None:
    chosen, built = plan.load.settings, backend_libraries()
    for backend in filter(None, [chosen.backend, chosen.prefill_backend]):
        if backend not in built:
            raise ModelError(
                f"The backend {backend!r} is not in this build. "
                f"These are available: {', '.join(built)}."
            )
        if backend == "rpc" and not chosen.rpc:
            raise ModelError("The backend 'rpc' needs servers. Name them with --rpc HOST:PORT.")
    if plan.memory > (budget := memory_budget(settings)):
        source = "max_memory allows" if settings.max_memory else "this device can spare"
        raise InsufficientMemoryError(
            f"{info.id} needs about {format_size(plan.memory)} ({format_size(info.size)} of "
            f"weights, and a context of {plan.load.context} tokens), but {source} "
            f"{format_size(budget)}. Use a smaller model or --context, or raise --max-memory.",
            "model",
        )
