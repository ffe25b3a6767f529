"""Programs that keep their own KV cache, as ExecuTorch, Optimum and `keepwarm export` make them."""

import numpy as np

from keepwarm.engine.models.pte.interface import Interface, InterfaceError
from keepwarm.engine.models.pte.program import Method
from keepwarm.engine.runtimes.executorch.cache import Cache
from keepwarm.engine.runtimes.executorch.decoder import Loader, Logits

# A sliding window's cache is a ring, which overwrites the positions that going back would need.
RING_OPERATORS = {"llama::update_cache_with_indices", "aten::remainder"}
NOISE = 1e-3  # how far a logit may differ between two runs, as a backend may sum in any order


class ForwardDecoder:
    def __init__(self, load: Loader, method: Method, interface: Interface) -> None:
        self._load, (self._callee,) = load, load()
        self._tokens, self._positions = method.inputs
        self.width = self._tokens.shape[1]
        self.rewinds = self._probe_rewinding() and RING_OPERATORS.isdisjoint(method.operators)
        self.cache = self._named_cache(method, interface.context) if self.rewinds else None

    def read(self, tokens: list[int], start: int) -> tuple[int, Logits]:
        count = min(len(tokens), self.width)
        # Optimum's exports take the position of every token, and the others that of the first.
        end = start + min(count, self._positions.shape[0])
        ids = np.array([tokens[:count]], self._tokens.type)
        logits = self._callee.run([ids, np.arange(start, end, dtype=self._positions.type)])[0]
        return count, logits.reshape(-1, logits.shape[-1])[-1].astype(np.float32)

    def wipe(self) -> None:
        if self.cache:
            self.cache.wipe()
        else:
            del self._callee  # first, or there would be two copies of the weights
            (self._callee,) = self._load()

    def _probe_rewinding(self) -> bool:
        """Run a position twice, since the file does not say whether it has recurrent layers."""
        first, second, second_again, first_again = (
            self.read([position], position)[1] for position in (0, 1, 1, 0)
        )
        if not np.allclose(first, first_again, atol=NOISE, equal_nan=True):
            raise InterfaceError("keeps a state that position 0 does not clear")
        return np.allclose(second, second_again, atol=NOISE, equal_nan=True)

    def _named_cache(self, method: Method, context: int) -> Cache | None:
        """The position axis is before the head axis in ExecuTorch's attention, after in torch's."""
        parts = []
        for name, tensor in sorted(method.buffers.items()):
            if len(tensor.shape) != 4 or context not in tensor.shape[1:3]:
                return None
            parts.append(self._callee.buffer(name).swapaxes(0, tensor.shape.index(context, 1)))
        return Cache(parts) if parts else None
