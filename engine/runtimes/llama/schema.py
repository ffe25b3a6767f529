"""Refuse a JSON schema that llama.cpp's grammar would silently enforce only in part."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from keepwarm.engine.runtimes.llama.native import NativeError, bridge, from_json, to_json
from keepwarm.engine.types.errors import InvalidRequestError

Schema = Mapping[str, Any]

LONGEST_REPEAT = 2000  # above this, the grammar has no bound at all
FORMATS = {"date", "time", "date-time", "uuid"}
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
LENGTHS = {"minLength", "maxLength"}
COUNTS = {"minItems", "maxItems"}
RANGES = [("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems")]
TYPE_NAMES = {
    str: ["string"],
    bool: ["boolean"],
    int: ["integer", "number"],
    float: ["number"],
    list: ["array"],
    dict: ["object"],
    type(None): ["null"],
}
# llama.cpp takes the first of these that it finds, and looks at nothing else.
EXCLUSIVE = ("$ref", "oneOf", "anyOf", "const", "enum", "allOf")
ENFORCED = {
    *(*EXCLUSIVE, *BOUNDS, *LENGTHS, *COUNTS, "pattern", "format", "items", "prefixItems"),
    *("properties", "required", "additionalProperties"),
}
NEVER_ENFORCED = {
    *("not", "if", "multipleOf", "uniqueItems", "contains", "unevaluatedItems", "$dynamicRef"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties", "dependencies"),
    *("dependentRequired", "dependentSchemas", "unevaluatedProperties"),
}


def require_enforceable(schema: Schema, param: str) -> None:
    for path, part in subschemas(schema, "#"):
        for keyword, why in loosened(part):
            raise InvalidRequestError(
                f"The schema's `{keyword}` at {path} cannot be enforced{why}. "
                "Remove it, and check that in your own code.",
                param,
            )
    grammar_of(schema, param)


def for_llama_cpp(schema: Schema) -> Schema:
    """llama.cpp treats an empty schema as no schema, and cannot follow a reference to the root."""
    copy = json.loads(to_json(schema))
    if recursive := [part for _, part in subschemas(copy, "#") if part.get("$ref") == "#"]:
        for part in recursive:
            part["$ref"] = "#/$root"  # type: ignore[index]
        return {**copy, "$root": copy}
    return schema or {"description": "any value"}


def grammar_of(schema: Schema, param: str) -> str:
    try:
        return str(from_json(bridge.kw_schema_grammar(to_json(for_llama_cpp(schema)))))
    except NativeError as error:
        raise InvalidRequestError(f"The schema cannot be used: {error}", param) from error


def subschemas(schema: Any, path: str) -> Iterator[tuple[str, Schema]]:
    if not isinstance(schema, Mapping):
        return
    yield path, schema
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions") and isinstance(value, Mapping):
            for name, part in value.items():
                yield from subschemas(part, f"{path}/{keyword}/{name}")
        elif keyword in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            if isinstance(value, list | tuple):
                for index, part in enumerate(value):
                    yield from subschemas(part, f"{path}/{keyword}/{index}")
            else:
                yield from subschemas(value, f"{path}/{keyword}")


def loosened(schema: Schema) -> Iterator[tuple[str, str]]:
    """Each keyword that would not be enforced, and a few words on why."""
    yield from ((k, "") for k, v in schema.items() if k in NEVER_ENFORCED and v is not False)
    for low, high in RANGES:
        pair = schema.get(low), schema.get(high)
        if all(isinstance(bound, int | float) for bound in pair) and schema[low] > schema[high]:
            yield low, f" above `{high}`"
    kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if kinds != [None] and isinstance(values, list) and not all(is_of(v, kinds) for v in values):
        yield "type", " on values that are of another"
    present = [keyword for keyword in schema if keyword in ENFORCED]
    if ruling := next((keyword for keyword in EXCLUSIVE if keyword in schema), None):
        yield from ((k, f" beside `{ruling}`") for k in present if k not in (ruling, "enum"))
        if ruling == "allOf" and isinstance(schema[ruling], list) and len(schema[ruling]) > 1:
            yield ruling, " with several schemas"
        return
    for keyword in present:
        value = schema[keyword]
        if keyword in BOUNDS and ("number" in kinds or kinds == [None]):
            yield keyword, " on a number that need not be an integer"
        elif keyword in LENGTHS | COUNTS and isinstance(value, int) and value > LONGEST_REPEAT:
            yield keyword, f" above {LONGEST_REPEAT}"
        elif keyword in LENGTHS | {"format"} and "pattern" in schema:
            yield keyword, " beside `pattern`"
        elif keyword in LENGTHS and "format" in schema:
            yield keyword, " beside `format`"
        elif (
            keyword == "format" and "string" in kinds and str(value).rstrip("12345") not in FORMATS
        ):
            yield keyword, f" unless it is one of {', '.join(sorted(FORMATS))}"
        elif keyword == "pattern" and not is_supported_pattern(value):
            yield keyword, ": it needs ^ and $, and no look-arounds, back-references or \\b"
        elif keyword == "prefixItems" and "items" in schema:
            yield keyword, " beside `items`"
        elif keyword == "required" and isinstance(value, list):
            described = schema.get("properties")
            known = list(described) if isinstance(described, Mapping) else []
            if any(name not in known for name in value):
                yield keyword, " for a name that is not in `properties`"


def is_of(value: object, kinds: list[object]) -> bool:
    return any(name in kinds for name in TYPE_NAMES[type(value)])


def is_supported_pattern(pattern: object) -> bool:
    """llama.cpp turns a pattern that it does not support into a rule for any string."""
    grammar = bridge.kw_schema_grammar(to_json({"type": "string", "pattern": pattern}))
    return grammar is None or "\nroot ::= string\n" not in "\n" + from_json(grammar)
