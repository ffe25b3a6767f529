"""How a program is to be called. There are two layouts:

forward    `forward(tokens, position)` gives logits, and keeps a cache of its own.
qualcomm   `kv_forward`, and often `prefill_forward`, take a fixed number of tokens, masks,
           positions and the cache. They give logits, and the new keys and values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from keepwarm.engine.models.pte.program import Method, Program, Tensor

FORWARD, DECODE, PREFILL = "forward", "kv_forward", "prefill_forward"
INTEGERS = ("int32", "int64")


class InterfaceError(Exception):
    """Why a sound program cannot be served, as the end of a sentence that starts with its name."""


@dataclass(frozen=True)
class Interface:
    layout: Literal["forward", "qualcomm"]
    methods: Sequence[str]  # the one that decodes comes first
    context: int
    vocabulary: int
    memory: int  # bytes, beside the weights


@dataclass(frozen=True)
class FixedInputs:
    """Of a method in Qualcomm's layout."""

    tokens: Tensor
    masks: Sequence[Tensor]  # a second one is for the layers with a sliding window
    positions: Tensor
    # All keys, with positions on the last axis; then all values, with them on the one before.
    caches: Sequence[Tensor]

    @property
    def width(self) -> int:
        return self.tokens.shape[1]

    @property
    def past(self) -> int:
        """How many positions its caches hold."""
        return self.masks[0].shape[-1] - self.width

    @property
    def position_axes(self) -> list[int]:
        layers = len(self.caches) // 2
        return [-1] * layers + [-2] * layers


def interface_of(program: Program) -> Interface:
    if DECODE in program.methods:
        return qualcomm_interface(program)
    if FORWARD in program.methods:
        return forward_interface(program)
    raise InterfaceError(f"has neither a `{FORWARD}` nor a `{DECODE}` method")


def forward_interface(program: Program) -> Interface:
    method = program.methods[FORWARD]
    match method.inputs, method.outputs:
        case [Tensor((1, _), "int32" | "int64")], _:
            raise InterfaceError("was exported without a KV cache")
        case [Tensor((1, most)) as tokens, Tensor((_,)) as at], [Tensor((1, *_, size)), *_] if (
            most and size and tokens.type in INTEGERS and at.type in INTEGERS
        ):
            pass
        case _:
            raise InterfaceError("does not take tokens and their position, and give logits")
    if most > 1 and not tokens.dynamic:
        raise InterfaceError(f"takes exactly {most} tokens at a time")
    context = int(program.constant("get_max_context_len") or program.constant("get_max_seq_len"))
    if context < 2:
        raise InterfaceError("does not say how long its context is")
    return Interface("forward", [FORWARD], context, size, method.arena)


def qualcomm_interface(program: Program) -> Interface:
    decode = fixed_inputs(program.methods[DECODE])
    if decode is None:
        raise InterfaceError(f"has a `{DECODE}` method whose inputs are not known here")
    if len(decode.masks) > 1 and program.constant("get_sliding_window") < 1:
        raise InterfaceError("does not say how wide its sliding window is")
    names = [DECODE]
    # One that takes no cache could read nothing but the beginning of a chat.
    prefill = fixed_inputs(program.methods[PREFILL]) if PREFILL in program.methods else None
    if prefill and prefill.width > decode.width and len(prefill.caches) == len(decode.caches):
        names.append(PREFILL)
    methods = [program.methods[name] for name in names]
    passed = sum(tensor.size for method in methods for tensor in (*method.inputs, *method.outputs))
    memory = passed + max(method.arena for method in methods)
    return Interface("qualcomm", names, decode.past + 1, methods[0].outputs[0].shape[-1], memory)


def fixed_inputs(method: Method) -> FixedInputs | None:
    """None if they are not of this layout."""
    inputs, outputs = method.inputs, method.outputs
    first_cache = len(inputs) - len(outputs[1:])
    if first_cache not in (3, 4) or len(outputs) < 3 or len(outputs) % 2 == 0:
        return None
    if not all(tensor.size and len(tensor.shape) > 1 for tensor in (*inputs, *outputs)):
        return None
    tokens, *masks, positions = inputs[:first_cache]
    found = FixedInputs(tokens, masks, positions, inputs[first_cache:])
    caches = zip(found.caches, outputs[1:], found.position_axes, strict=True)
    sound = (
        tokens.type in INTEGERS
        and positions.type in INTEGERS
        and tokens.shape == positions.shape == outputs[0].shape[:-1] == (1, found.width)
        and all(mask.shape[-2:] == (found.width, found.past + found.width) for mask in masks)
        and all((old.shape[a], new.shape[a]) == (found.past, found.width) for old, new, a in caches)
    )
    return found if sound else None
