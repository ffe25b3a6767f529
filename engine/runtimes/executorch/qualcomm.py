"""Programs from Qualcomm's exporter: every size is fixed, and the caller keeps the KV cache.

A method attends to the cache and then to its own tokens, so its mask has a column for each
position of the cache, followed by one for each token. A call with fewer tokens is padded.
"""

import numpy as np

from keepwarm.engine.models.pte.interface import FixedInputs, Interface, fixed_inputs
from keepwarm.engine.models.pte.program import Program
from keepwarm.engine.runtimes.executorch.cache import Cache, Parts
from keepwarm.engine.runtimes.executorch.decoder import Callee, Loader, Logits

HIDDEN = -65504  # in a mask of floats; the least that a float16 holds


class QualcommDecoder:
    rewinds = True

    def __init__(self, load: Loader, program: Program, interface: Interface) -> None:
        window = int(program.constant("get_sliding_window"))
        shapes = filter(None, (fixed_inputs(program.methods[name]) for name in interface.methods))
        self._calls = [FixedCall(*pair, window) for pair in zip(load(), shapes, strict=True)]
        self._scale = program.constant("get_logits_scale", 1)
        self._zero = program.constant("get_logits_zero_point")
        # The methods' caches differ in length, and each must be contiguous.
        self.cache = Cache(*(call.cache for call in self._calls))
        self.width = self._calls[-1].inputs.width
        for call in self._calls:
            call.run([0], 0)

    def read(self, tokens: list[int], start: int) -> tuple[int, Logits]:
        decode, prefill = self._calls[0], self._calls[-1]
        many = len(tokens) > decode.inputs.width and start <= prefill.inputs.past
        call = prefill if many else decode
        count = min(len(tokens), call.inputs.width)
        logits, rows = call.run(tokens[:count], start)
        self.cache.write(start, rows)
        if logits.dtype.kind == "f":
            return count, logits.astype(np.float32)
        return count, (logits.astype(np.float32) - self._zero) * self._scale

    def wipe(self) -> None:
        self.cache.wipe()


class FixedCall:
    def __init__(self, callee: Callee, inputs: FixedInputs, window: int) -> None:
        self._callee, self.inputs, self._window = callee, inputs, window
        self._caches = [np.zeros(tensor.shape, tensor.type) for tensor in inputs.caches]
        self.cache = self._by_position(self._caches)

    def run(self, tokens: list[int], start: int) -> tuple[Logits, Parts]:
        """The last token's logits, and every token's keys and values."""
        inputs, count = self.inputs, len(tokens)
        ids = np.array([tokens + [0] * (inputs.width - count)], inputs.tokens.type)
        positions = np.arange(start, start + inputs.width, dtype=inputs.positions.type)[None]
        masks = self._masks(start)
        logits, *new = self._callee.run([ids, *masks, positions, *self._caches])
        return logits[0, count - 1], [part[:count] for part in self._by_position(new)]

    def _masks(self, start: int) -> Parts:
        inputs = self.inputs
        own = np.arange(start, start + inputs.width)
        columns = np.concatenate([np.arange(inputs.past), own])
        columns[start : inputs.past] = own[-1] + 1  # hide the part of the cache not yet filled
        behind = own[:, None] - columns
        sights = behind >= 0, (behind >= 0) & (behind < self._window)
        masks = []
        for mask, sees in zip(inputs.masks, sights, strict=False):
            kind = np.dtype(mask.type)
            seen, hidden = (0, HIDDEN) if kind.kind == "f" else (np.iinfo(kind).max, 0)
            masks.append(np.where(sees, seen, hidden).astype(kind).reshape(mask.shape))
        return masks

    def _by_position(self, arrays: Parts) -> Parts:
        pairs = zip(arrays, self.inputs.position_axes, strict=True)
        return [array.swapaxes(0, axis) for array, axis in pairs]
