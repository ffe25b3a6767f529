"""One policy for each kind of memory: where a sequence can resume, roll back and be stored."""

import sys

from keepwarm.engine.runtimes.protocol import KVCacheSpec
from keepwarm.engine.sessions.cache.catalog import Catalog
from keepwarm.engine.sessions.cache.restore import Plan, plan_rows


class Memory:
    """Full attention: a row for each token, and nothing else. The others say how they differ."""

    # Any token can be taken back. If not, the state must be copied first, and is stored at
    # checkpoints. llama.cpp's own rollback would cost a state for each drafted token.
    rolls_back = True
    has_rows = True
    rows_suffice = True  # Another sequence's cells are all that it needs to go on from them.
    most_unsaved = sys.maxsize  # tokens, before rows are lost

    def __init__(self, spec: KVCacheSpec) -> None:
        self.can_share = spec.shares and self.has_rows
        self.can_borrow = self.can_share and self.rows_suffice

    def resumes_at(self, common: int, length: int, snapshot: int) -> int:
        """For a sequence of that length, which has `common` of the wanted tokens."""
        return common

    def first_needed(self, position: int) -> int:
        """The oldest row that the token at this position attends to."""
        return 0

    def plan(self, catalog: Catalog, tokens: list[int], start: int) -> Plan:
        """The restore of a sequence that has the first `start` of the tokens."""
        return plan_rows(catalog.cover(tokens), start)

    def left_of(self, plan: Plan, reached: int) -> int:
        """The tokens that can be used of a restore that ends early."""
        return reached


class Window(Memory):
    """Rows must be stored while they are in the window, and a restore fills it last."""

    rows_suffice = False

    def __init__(self, spec: KVCacheSpec) -> None:
        super().__init__(spec)
        self.most_unsaved = spec.window

    def first_needed(self, position: int) -> int:
        return max(0, position - self.most_unsaved + 1)

    def left_of(self, plan: Plan, reached: int) -> int:
        return 0


class Recurrent(Memory):
    """Rows, and a state that is right at only one position."""

    rolls_back = rows_suffice = False

    def resumes_at(self, common: int, length: int, snapshot: int) -> int:
        return next(position for position in (length, snapshot, 0) if position <= common)

    def plan(self, catalog: Catalog, tokens: list[int], start: int) -> Plan:
        checkpoints = catalog.checkpoints(tokens)
        return plan_rows(catalog.cover(tokens), start, checkpoints)

    def left_of(self, plan: Plan, reached: int) -> int:
        return plan.start


class WholeState(Recurrent):
    """A checkpoint holds everything."""

    has_rows = False

    def plan(self, catalog: Catalog, tokens: list[int], start: int) -> Plan:
        later = [each for each in catalog.checkpoints(tokens) if each.position > start]
        last = later[-1] if later else None
        return Plan(start, last.position if last else start, [], last, None)


def memory_of(spec: KVCacheSpec) -> Memory:
    if spec.checkpoints:
        return Recurrent(spec) if spec.row_size else WholeState(spec)
    return Window(spec) if spec.window else Memory(spec)
