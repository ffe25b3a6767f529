"""Which objects of a listing must go: for a deletion, for the expiry, or for the cap. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from keepwarm.engine.sessions.manager.records import Lineage
from keepwarm.engine.sessions.shared.layout import (
    MARK,
    OPENINGS,
    PINNED,
    RECORDS,
    ROWS,
    TURNS,
    Home,
    Item,
)
from keepwarm.engine.sessions.shared.objects import Object

# What nothing leads to is left for this long. A listing takes time, and so does a folder's copy.
STRAY_FOR = 86400  # seconds


class Listing:
    def __init__(self, objects: Iterable[Object]) -> None:
        self.homes: defaultdict[Home, list[Object]] = defaultdict(list)
        self.openings: defaultdict[str, list[Object]] = defaultdict(list)  # their rows
        self.pointers: dict[Item, Object] = {}
        for each in objects:
            if home := Home.of(each.key):
                self.homes[home].append(each)
            elif item := Item.of(each.key):
                self.pointers[item] = each
            elif each.key.startswith(f"{ROWS}/"):
                self.openings[each.key.split("/")[1]].append(each)

    def items(self, home: Home) -> list[Item]:
        return list(filter(None, (Item.of(each.key) for each in self.homes[home])))

    def is_pinned(self, home: Home) -> bool:
        return any(each.key == home.folder + PINNED for each in self.homes[home])

    def lineages(self) -> dict[str, Lineage]:
        """Of the records that the homes know of. One of a home that is not listed has no `own`."""
        found: dict[str, Lineage] = {}
        for each in (each for own in self.homes.values() for each in own):
            if (item := Item.of(each.key)) and item.kind == RECORDS:
                own, sessions, _ = found.get(item.key, ("", set[str](), 0))
                own = own if item.rest == MARK else item.home.session
                found[item.key] = Lineage(own, sessions | {item.home.session}, each.modified)
        return found

    def with_dependents(self, keys: set[str]) -> set[str]:
        """These keys of homes and pointers, the other of each pair, and openings left unused."""
        items = set(filter(None, map(Item.of, keys)))
        used = {p.key for p in self.pointers.keys() - items if p.kind == OPENINGS}
        unused = {item.key for item in items if item.kind == OPENINGS} - used
        rows = (each.key for opening in unused for each in self.openings[opening])
        return {*keys, *rows, *(key for item in items for key in (item.path, item.pointer))}


class Deleted(NamedTuple):
    keys: set[str]
    chained: set[str]  # sessions with a record that has text from a deleted one


def deleted(listing: Listing, is_dead: Callable[[Home], bool], records: Container[str]) -> Deleted:
    items = {*listing.pointers, *(item for home in listing.homes for item in listing.items(home))}
    stored = {item for item in items if item.kind == RECORDS}
    tainted = {item.key for item in stored if is_dead(item.home)}
    followers = {item for item in stored if item.key in tainted and not is_dead(item.home)}
    doomed = {item for item in items if is_dead(item.home)} | followers
    doomed |= {item for item in stored if item.key in records}
    keys = {each.key for home, own in listing.homes.items() if is_dead(home) for each in own}
    return Deleted(
        listing.with_dependents(keys | {item.pointer for item in doomed}),
        {item.home.session for item in followers if item.rest != MARK},
    )


def evicted(listing: Listing, cap: int, oldest: float, now: float) -> set[str]:
    """Whole sessions, the longest unused first. An opening counts for its last user."""

    def rank(home: Home) -> tuple[bool, float]:
        return listing.is_pinned(home), max(each.modified for each in listing.homes[home])

    keys, used, counted = strays(listing, now), 0, set[str]()
    for (is_pinned, last_used), home in sorted(((rank(h), h) for h in listing.homes), reverse=True):
        openings = {item.key for item in listing.items(home) if item.kind == OPENINGS} - counted
        own = [*listing.homes[home], *(each for key in openings for each in listing.openings[key])]
        size = sum(each.size for each in own)
        if is_pinned or (used + size <= cap and last_used >= oldest):
            used, counted = used + size, counted | openings
        else:
            keys |= {each.key for each in listing.homes[home]}
    # Deleting an evicted session must still find the records that have its text.
    records = [item for item in listing.pointers if item.kind == RECORDS]
    kept = {item.key for item in records if item.rest != MARK and item.path not in keys}
    return listing.with_dependents(keys - {item.path for item in records if item.key in kept})


def strays(listing: Listing, now: float) -> set[str]:
    """What a writer left when it was killed, or raced with a deletion."""
    present = {each.key for own in listing.homes.values() for each in own}
    used = {item.key for item in listing.pointers if item.kind == OPENINGS}
    found = [each for item, each in listing.pointers.items() if item.path not in present]
    found += [each for key, rows in listing.openings.items() if key not in used for each in rows]
    return {each.key for each in found if each.modified < now - STRAY_FOR}


def folders_behind(items: Iterable[Item]) -> set[str]:
    """What must be listed besides their homes, to see who else uses or follows them."""
    shared = [item for item in items if item.kind != TURNS]
    rows = {f"{ROWS}/{item.key}/" for item in shared if item.kind == OPENINGS}
    return rows | {f"{item.kind}/{item.key}/" for item in shared}
