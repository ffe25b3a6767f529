"""JSON in and out. What comes in is bounded, finite and encodable, so nothing later need check."""

import json
import math
import re
from typing import Any

from pydantic_core import to_json
from starlette.responses import JSONResponse

from keepwarm.server.http import limits

Json = dict[str, Any]

# JavaScript clients send these when they cut a string in the middle of an emoji.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
# Legal in a JSON string, but some clients split an event stream into lines at them.
LINE_BREAK = re.compile("[\x85\u2028\u2029]")
TOO_DEEP = f"it is nested more than {limits.NESTING} levels deep"


def parse(text: str | bytes) -> Any:
    """Raises ValueError with the cause."""
    try:
        return _mended(json.loads(text, parse_float=_finite, parse_constant=_finite))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def dump(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return LINE_BREAK.sub(lambda found: f"\\u{ord(found[0]):04x}", _encodable(text))


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dump(content).encode()


class NumbersResponse(JSONResponse):
    """For vectors, whose floats take `json` twenty times as long. No lone surrogates."""

    def render(self, content: Any) -> bytes:
        return to_json(content)


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal[:20]} is not a finite number")
    return number


def _encodable(text: str) -> str:
    return text if text.isascii() else LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def _mended(document: Any) -> Any:
    values = 0

    def mend(value: Any, depth: int) -> Any:
        nonlocal values
        if isinstance(value, str):
            return _encodable(value)
        if not isinstance(value, (list, dict)):
            return value
        values += len(value)
        if values > limits.JSON_VALUES:
            raise ValueError(f"it holds more than {limits.JSON_VALUES} values")
        if depth == limits.NESTING:
            raise ValueError(TOO_DEEP)
        if isinstance(value, list):
            return [mend(item, depth + 1) for item in value]
        return {_encodable(key): mend(item, depth + 1) for key, item in value.items()}

    return mend(document, depth=0)
