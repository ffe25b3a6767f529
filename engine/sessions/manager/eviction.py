"""What to keep when not everything can be kept. Pure functions."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import pairwise
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)
Rank = tuple[float, ...]

RECENT_CHECKPOINTS = 6


def eviction_order(
    parents: Mapping[Node, Node], rank: Callable[[Node], Rank | None]
) -> Iterator[Node]:
    """Leaves, lowest rank first. A node of no rank stays, and so do its ancestors."""
    children = Counter(parents.values())
    nodes = list(parents)
    index = {node: number for number, node in enumerate(nodes)}
    leaves: list[tuple[Rank, int]] = []

    def offer(node: Node) -> None:
        if node in index and not children[node] and (order := rank(node)) is not None:
            heapq.heappush(leaves, (order, index[node]))

    for node in nodes:
        offer(node)
    while leaves:
        yield (leaf := nodes[heapq.heappop(leaves)[1]])
        children[parents[leaf]] -= 1
        offer(parents[leaf])


def surplus_checkpoints(positions: list[int]) -> list[int]:
    """Of the checkpoints along one path, those to drop.

    The first and the recent ones stay. Between them, gaps widen with age: going back n tokens
    reads at most n/2 again, and the number kept grows with the logarithm of the chat's length.
    """
    ordered, surplus = sorted(positions), []
    kept = ordered[:1]
    for position, following in pairwise(ordered[1 : 1 - RECENT_CHECKPOINTS]):
        if 2 * (following - kept[-1]) <= ordered[-1] - following:
            surplus.append(position)
        else:
            kept.append(position)
    return surplus
