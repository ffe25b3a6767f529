"""What a schema's references point to, and one schema for the conjunction of two."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

COMBINERS = ("anyOf", "oneOf", "allOf")
TIGHTER: dict[str, Callable[[Any, Any], Any]] = {
    **dict.fromkeys(["minimum", "exclusiveMinimum", "minLength", "minItems"], max),
    **dict.fromkeys(["maximum", "exclusiveMaximum", "maxLength", "maxItems"], min),
}


def resolve(root: Any, reference: object) -> Any:
    """None if it is not within this document."""
    if not isinstance(reference, str):
        return None
    base, _, fragment = reference.partition("#")
    if base and (root := find(root, "$id", base)) is None:
        return None
    if fragment and not fragment.startswith("/"):
        return find(root, "$anchor", fragment)
    for step in unquote(fragment).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list):
            root = {str(index): item for index, item in enumerate(root)}
        root = root.get(name) if isinstance(root, Mapping) else None
    return root


def find(root: Any, keyword: str, value: str) -> Schema | None:
    return next((part for part in objects_in(root) if part.get(keyword) == value), None)


def objects_in(value: Any) -> Iterator[Schema]:
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects_in(item)


def loops(root: Any, start: Any) -> bool:
    """Whether a schema comes back to itself without going into a property or an item."""
    seen, pending = set(), [start]
    while pending:
        if not isinstance(schema := pending.pop(), Mapping) or id(schema) in seen:
            continue
        seen.add(id(schema))
        nexts = [resolve(root, schema["$ref"])] if "$ref" in schema else []
        nexts += [part for key in COMBINERS for part in as_list(schema.get(key))]
        if any(part is start for part in nexts):
            return True
        pending += nexts
    return False


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def merge(first: Schema, second: Schema, on_conflict: Callable[[str], None]) -> dict[str, Any]:
    """Where two values of a keyword cannot be combined, the first stands."""
    both = {**second, **first}
    for key in [key for key in first if key in second and first[key] != second[key]]:
        a, b = first[key], second[key]
        if key in TIGHTER and is_number(a) and is_number(b):
            both[key] = TIGHTER[key](a, b)
        elif key == "required":
            both[key] = as_list(a) + as_list(b)
        elif key == "properties" and isinstance(a, Mapping) and isinstance(b, Mapping):
            both[key] = {**a, **b} | {n: {"allOf": [a[n], b[n]]} for n in a if n in b}
        elif key in ("items", "additionalProperties") and not any(
            isinstance(x, list) for x in (a, b)
        ):
            both[key] = False if a is False or b is False else {"allOf": [a, b]}
        elif key in ("type", "enum") and (shared := in_both(key, as_list(a), as_list(b))):
            both[key] = shared
        else:
            on_conflict(key)
    return both


def in_both(key: str, a: list[Any], b: list[Any]) -> list[Any]:
    if key == "type":
        a, b = (kinds + ["integer"] * ("number" in kinds) for kinds in (a, b))
    return [value for value in a if value in b]
