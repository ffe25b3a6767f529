"""What has been worked out from files lately, so that a history's are not decoded on every turn.

The media folder outlasts a kill. Memory serves the requests that have no session, such as a
count of tokens, and remembers which files were refused.
"""

import json
import threading
from collections.abc import Callable
from typing import TypeVar, cast

from keepwarm.engine.runtimes.inputs import MediaCache
from keepwarm.engine.runtimes.llama.media.files import UnusableError

Result = TypeVar("Result")

MOST_BYTES, OVERHEAD = 16 << 20, 1024

_results: dict[str, bytes | str] = {}  # JSON, or the reason for a refusal; the oldest first
_lock = threading.Lock()


def once(key: str, cache: MediaCache | None, work_out: Callable[[], Result]) -> Result:
    if not (data := cache.get(key) if cache else None):
        if isinstance(result := _results.get(key) or _remember(key, work_out), str):
            raise UnusableError(result)
        data = result
        if cache:
            cache.put(key, data)
    return cast(Result, json.loads(data))


def forget() -> None:
    """A document's text must not outlast its chat."""
    with _lock:
        _results.clear()


def _remember(key: str, work_out: Callable[[], object]) -> bytes | str:
    result: bytes | str
    try:
        result = json.dumps(work_out(), separators=(",", ":"), ensure_ascii=False).encode()
    except UnusableError as error:
        result = str(error)
    with _lock:
        _results[key] = result
        while sum(len(each) + OVERHEAD for each in _results.values()) > MOST_BYTES:
            del _results[next(iter(_results))]
    return result
