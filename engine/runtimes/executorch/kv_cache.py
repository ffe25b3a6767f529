"""A decoder's cache, as the session store sees it."""

import xxhash

from keepwarm.engine.runtimes.executorch.decoder import Decoder
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from keepwarm.engine.runtimes.protocol import KVCacheSpec
from keepwarm.engine.state.buffers import new_buffer

UNNAMED = "this .pte does not name its KV cache, as one from `keepwarm export` does"
NOT_ROWS = "this .pte has a sliding window or recurrent layers, whose state cannot be read"


class PteKVCache:
    """It has one sequence. Where there is no cache to export, the store calls none of that."""

    def __init__(self, decoder: Decoder, vocabulary: Vocabulary, weights: str) -> None:
        self._decoder, self.token_bytes = decoder, vocabulary.token_bytes
        cache = decoder.cache
        self.spec = KVCacheSpec(
            # The file decides the types, sizes and order of all that is in a row.
            fingerprint=xxhash.xxh3_128_hexdigest(f"pte {weights}".encode()),
            row_size=cache.row_size if cache else 0,
            checkpoints=not decoder.rewinds,
            why_unsaved=None if cache else UNNAMED if decoder.rewinds else NOT_ROWS,
        )

    def holds_rows(self, sequence: int, start: int) -> bool:
        return True

    def truncate(self, sequence: int, length: int) -> None:
        """A step says where it starts, and attends to nothing after that."""

    def share(self, source: int, target: int, length: int) -> None:
        raise NotImplementedError("A program has one sequence.")

    def wipe(self) -> None:
        self._decoder.wipe()

    def allocate(self, size: int) -> memoryview:
        return new_buffer(size)

    def finish_copies(self) -> None:
        """Each is finished when it returns."""

    def export_rows(self, sequence: int, start: int, rows: memoryview) -> None:
        assert self._decoder.cache
        self._decoder.cache.export_rows(start, rows)

    def import_rows(
        self, sequence: int, start: int, tokens: list[int], rows: memoryview, length: int
    ) -> None:
        assert self._decoder.cache
        self._decoder.cache.import_rows(start, len(tokens), rows)

    def export_checkpoint(self, sequence: int, spare: memoryview | None = None) -> memoryview:
        raise AssertionError(NOT_ROWS)

    def import_checkpoint(self, sequence: int, length: int, state: memoryview) -> bool:
        return False
