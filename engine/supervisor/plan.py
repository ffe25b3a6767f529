"""How a model is to run: the user's settings, over what tuning chose, over the defaults."""

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

from keepwarm.engine.hardware import host, threads
from keepwarm.engine.hardware.libraries import backend_libraries
from keepwarm.engine.hardware.threads import Threads
from keepwarm.engine.ipc.messages import Load, Sizes
from keepwarm.engine.models import footprint, starter
from keepwarm.engine.models.template import chat_format
from keepwarm.engine.sessions.manager.storage import SESSIONS
from keepwarm.engine.supervisor.gpus import gpu_memory
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.types.errors import InsufficientMemoryError, ModelError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import ModelSettings, Settings, named_backend, overlay
from keepwarm.engine.types.units import format_size

PARALLEL = 4
GPU_PARALLEL, GPU_BATCH = (32, 16, 8), 2048  # the most for which a GPU has room
SPILLING_CONTEXT = 8192  # the smallest that we choose in order to keep layers on a GPU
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
    memory: int  # the machine's own
    needs_rpc: bool = False  # it does not fit on this machine alone
    gpu_memory: int = 0
    gpu_budget: int = 0  # for all models on its GPUs
    on_cpu: "Plan | None" = None  # should those GPUs fail
    refusal: InsufficientMemoryError | None = None

    def adding(self, memory: int) -> "Plan":
        """For a file that is loaded beside the model. On a GPU, it pushes off what it must."""
        load = self.load
        load = replace(
            load, memory=load.memory + memory, companion_memory=load.companion_memory + memory
        )
        taken = min(self.gpu_memory + memory, self.gpu_budget) if self.on_cpu else 0
        rest = self.memory + self.gpu_memory + memory - taken
        return replace(self, load=load, memory=rest, gpu_memory=taken)


def allowance() -> Allowance:
    return PHONE if host.is_android() else DESKTOP


def memory_budget(settings: Settings) -> int:
    return settings.max_memory or int(allowance().memory * host.total_memory())


def make_plan(info: ModelInfo, settings: Settings, tuned: Choice) -> Plan:
    own = overlay(starter.defaults_for(info), settings.for_model(info.id))
    tuned = tuned.beneath(own)
    chosen = name_backends(info, tuned.fill(own))
    if host.is_android() and {chosen.backend, chosen.prefill_backend} - {None, "cpu"}:
        info = replace(info, lazy_size=0)  # a phone's GPU or NPU has all the weights read at once
    plan = plan_in_memory(info, settings, tuned, chosen)
    gpu_budget = min(gpu_memory(chosen, settings.state), settings.max_gpu_memory or sys.maxsize)
    if not gpu_budget or chosen.prefill_backend:
        return plan
    on_gpu = plan_in_memory(info, settings, tuned, sized_for_gpu(info, chosen, gpu_budget))
    layers = info.layers + 1  # with the output's
    share = min(layers, layers if chosen.gpu_layers is None else chosen.gpu_layers) / layers
    taken = min(int(share * (on_gpu.memory - footprint.WORKER)), gpu_budget)
    rest = on_gpu.memory - taken + footprint.GPU_WORKER
    refusal = refusal_of(info, on_gpu.load, rest, settings)
    load = replace(on_gpu.load, smaller=smaller_sizes(info, chosen, on_gpu.memory))
    return Plan(load, rest, False, taken, gpu_budget, plan, refusal)


def memory_for(
    info: ModelInfo, own: ModelSettings, context: int, parallel: int, batch: int | None
) -> int:
    return footprint.memory_needed(info, context, own.kv_type, parallel, batch, own.flash_attention)


def context_for(info: ModelInfo, own: ModelSettings, budget: int) -> int:
    parallel = own.parallel or PARALLEL
    return footprint.default_context(info, own.kv_type, budget, parallel, own.flash_attention)


def smaller_sizes(info: ModelInfo, chosen: ModelSettings, memory: int) -> list[Sizes]:
    found: list[Sizes] = []
    while info.kind == "chat":
        own = sized_for_gpu(info, chosen, memory - 1)
        context, parallel = own.context or 0, own.parallel or PARALLEL
        needed = memory_for(info, own, context, parallel, own.batch)
        if needed >= memory:
            break
        found.append(Sizes(context, parallel, own.batch, memory := needed))
    return found


def sized_for_gpu(info: ModelInfo, chosen: ModelSettings, budget: int) -> ModelSettings:
    """First the layers get room, then the context, then more requests and larger steps."""
    context = chosen.context or max(
        context_for(info, chosen, budget),
        min(SPILLING_CONTEXT, info.trained_context or SPILLING_CONTEXT),
    )

    def fits(parallel: int, batch: int | None) -> bool:
        return memory_for(info, chosen, context, parallel, batch) <= budget

    roomy = (count for count in GPU_PARALLEL if fits(count, chosen.batch))
    parallel = chosen.parallel or next(roomy, PARALLEL)
    batch = chosen.batch or (GPU_BATCH if fits(parallel, GPU_BATCH) else None)
    return replace(chosen, context=context, parallel=parallel, batch=batch)


def plan_in_memory(
    info: ModelInfo, settings: Settings, tuned: Choice, chosen: ModelSettings
) -> Plan:
    parallel = chosen.parallel or PARALLEL
    copies, budget = 2 if chosen.prefill_backend else 1, memory_budget(settings)
    roomy = int(allowance().roomy * budget / copies)
    context = chosen.context or min(context_for(info, chosen, roomy), allowance().context)
    if info.kind != "chat":  # its context holds one input, not many chats
        context = min(context, info.trained_context or context, LONGEST_EMBEDDING_INPUT)
    if info.format == "pte":  # its cache was sized when it was exported
        context = min(context, info.trained_context or context)

    def needed(part: ModelInfo) -> int:
        return memory_for(part, chosen, context, parallel, chosen.batch)

    decode, prefill = thread_pools(tuned, settings.for_model(info.id).threads)
    load = Load(
        model=info.id,
        files=info.files,
        embedding=info.kind != "chat",
        ranks=info.kind == "reranker",
        settings=chosen,
        context=context,
        decode_threads=decode,
        prefill_threads=prefill,
        parallel=parallel,
        sessions=settings.state / SESSIONS,
        kernels=tuned.kernels,
        chat_format=chat_format(info, chosen.template),
        memory=needed(info),
        gpu_limit=settings.max_gpu_memory,
    )
    needs_rpc = chosen.backend == "rpc" and copies == 1 and needed(info) > budget
    memory = copies * needed(info)
    if needs_rpc:
        memory = needed(replace(info, size=0, lazy_size=0, kv_per_token=0, windowed_kv_per_token=0))
    return Plan(load, memory, needs_rpc, refusal=refusal_of(info, load, memory, settings))


def refusal_of(
    info: ModelInfo, load: Load, memory: int, settings: Settings
) -> InsufficientMemoryError | None:
    if memory <= (budget := memory_budget(settings)):
        return None
    source = "max_memory allows" if settings.max_memory else "this device can spare"
    beside = " beside its GPU's" if memory < load.memory else ""
    return InsufficientMemoryError(
        f"{info.id} needs about {format_size(memory)}{beside} ({format_size(info.size)} of "
        f"weights, and a context of {load.context} tokens), but {source} "
        f"{format_size(budget)}. Use a smaller model or --context, or raise --max-memory.",
        "model",
    )


def name_backends(info: ModelInfo, chosen: ModelSettings) -> ModelSettings:
    if info.format == "pte":  # it names its own
        return replace(chosen, backend="cpu", prefill_backend=None)
    backend, prefill = named_backend(chosen), (chosen.prefill_backend or "").lower() or None
    apart = prefill != backend and info.kind == "chat"
    return replace(chosen, backend=backend, prefill_backend=prefill if apart else None)


def thread_pools(tuned: Choice, count: int | None) -> tuple[Threads, Threads]:
    usual = threads.usual(count)
    decode = threads.still_possible(tuned.decode_threads) or usual
    prefill = threads.still_possible(tuned.prefill_threads) or usual
    if not decode.cores and not prefill.cores:
        return decode, prefill
    # The pools share their first thread, which one of them would leave confined for the other.
    return threads.pinned(decode), threads.pinned(prefill)


def require_possible(plan: Plan) -> None:
    chosen, built = plan.load.settings, backend_libraries()
    for backend in filter(None, [chosen.backend, chosen.prefill_backend]):
        if backend not in built:
            raise ModelError(
                f"The backend {backend!r} is not in this build. "
                f"These are available: {', '.join(built)}."
            )
        if backend == "rpc" and not chosen.rpc:
            raise ModelError("The backend 'rpc' needs servers. Name them with --rpc HOST:PORT.")
    if plan.refusal:
        raise plan.refusal
