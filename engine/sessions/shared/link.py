"""The way to the store: its objects, the threads that may hang on them, and what is wrong."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from keepwarm.engine.sessions.shared.layout import VERSION, Item
from keepwarm.engine.sessions.shared.objects import Folder, Objects
from keepwarm.engine.state.files import Data
from keepwarm.engine.types.errors import StateError

log = logging.getLogger("keepwarm.engine")

Value = TypeVar("Value")
Result = TypeVar("Result")

AT_ONCE = 6  # requests for one task
ONE_PAGE = 1000  # keys
MOST_DAMAGED = 1000
READING = "reading"
READ_AGAIN = 60.0  # seconds after which a failed read is forgotten, as none may follow for long


def open_objects(place: str) -> Objects:
    scheme, is_url, _ = place.partition("://")
    if not is_url:
        return Folder(Path(place).expanduser(), VERSION)
    if scheme.lower() != "s3":
        raise StateError(f"shared_store should be a folder or s3://BUCKET/PREFIX, not {scheme}://.")
    try:
        from keepwarm.engine.sessions.shared.s3 import Bucket
    except ImportError as error:
        raise StateError(
            "A shared store in S3 needs the extra keepwarm[s3]. "
            "Run `pip install boto3` where keepwarm is installed."
        ) from error
    return Bucket(place, VERSION)


def in_background(task: Callable[[], Result]) -> Future[Result]:
    """On a daemon thread. An executor's would keep the process from ending if a mount hangs."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="keepwarm-shared", daemon=True).start()
    return future


def in_parallel(task: Callable[[Value], Result], values: Iterable[Value]) -> Iterator[Result]:
    """The results in order. It works only a few ahead, so a caller can stop it."""
    under_way: deque[Future[Result]] = deque()
    try:
        for value in values:
            under_way.append(in_background(partial(task, value)))
            if len(under_way) == AT_ONCE:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
    finally:
        for future in under_way:
            future.exception()


class Link:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.troubles: dict[str, str] = {}  # by the activity whose last attempt failed
        self.errors = self.uploaded = self.fetched = 0
        self._failed_at = 0.0
        self.damaged: deque[str] = deque(maxlen=MOST_DAMAGED)  # keys, to be written again

    def keys(self, folder: str, most: int | None = None) -> list[str]:
        """Of the objects that are not known to be damaged."""
        listing = islice(self.objects.under(folder), most)
        damaged = set(self.damaged.copy())
        return [each.key for each in listing if each.key not in damaged]

    def items(self, folder: str) -> list[Item]:
        """With one request."""
        return list(filter(None, map(Item.of, self.keys(folder, ONE_PAGE))))

    def get(self, key: str, most: int) -> bytes | None:
        data = self.objects.get(key, most)
        self.fetched += len(data or b"")
        return data

    def put(self, key: str, chunks: Sequence[Data] = ()) -> None:
        self.objects.put(key, chunks)
        self.uploaded += sum(map(len, chunks))
        with suppress(ValueError):
            self.damaged.remove(key)

    def put_item(self, item: Item, data: bytes = b"") -> None:
        """The pointer comes second, so that deleting a home finds every pointer into it."""
        self.put(item.path, [data])
        self.put(item.pointer)

    def found_damaged(self, key: str, cause: object) -> None:
        """It is not deleted, because it may still be on its way into a folder."""
        self.errors += 1
        if not self.damaged:
            log.warning("Skipped %s in the shared store: %s.", key, cause)
        if key not in self.damaged:
            self.damaged.append(key)

    def report(self, activity: str, cause: object) -> None:
        """A spell of trouble is logged once."""
        self.errors, cause = self.errors + 1, str(cause) or "it does not answer"
        if not self.troubles:
            log.warning(
                "The shared store failed while %s: %s. Chats go on, and it is tried again.",
                *(activity, cause),
            )
        self.troubles[activity], self._failed_at = str(cause), time.monotonic()

    @contextmanager
    def attempt(self, activity: str) -> Iterator[None]:
        """A failure ends the block, and goes no further."""
        try:
            yield
        except (OSError, StateError) as error:
            self.report(activity, error)
        except Exception as error:
            log.exception("A fault in keepwarm's use of the shared store:")
            self.report(activity, error)
        else:
            was_troubled = bool(self.troubles)
            if self.troubles.pop(activity, None) or time.monotonic() > self._failed_at + READ_AGAIN:
                self.troubles.pop(READING, None)
            if was_troubled and not self.troubles:
                log.info("The shared store works again.")
