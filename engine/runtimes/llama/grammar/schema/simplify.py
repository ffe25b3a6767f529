"""Any JSON schema, as one that llama.cpp's grammar enforces whole, and what that leaves out."""

import json
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import xxhash

from keepwarm.engine.runtimes.llama.grammar.schema import numbers, patterns
from keepwarm.engine.runtimes.llama.grammar.schema.references import (
    Schema,
    as_list,
    is_number,
    loops,
    merge,
    resolve,
)

Json = dict[str, Any]

MOST_NODES, DEEPEST, MOST_OPTIONAL = 20_000, 40, 128
BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
UNENFORCED = {
    "object": (
        *("patternProperties", "propertyNames", "minProperties", "maxProperties", "dependencies"),
        *("dependentRequired", "dependentSchemas", "unevaluatedProperties"),
    ),
    "array": ("uniqueItems", "contains", "unevaluatedItems"),
    "number": ("multipleOf",),
    "integer": ("multipleOf",),
}
KEYWORDS = {  # of each type; a schema that names none has the first whose keywords it uses
    "object": ("properties", "required", "additionalProperties", *UNENFORCED["object"]),
    "array": ("items", "prefixItems", "minItems", "maxItems", *UNENFORCED["array"]),
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": (*BOUNDS, "multipleOf"),
    "integer": (),
    "boolean": (),
    "null": (),
}
FOR_VALUES = {keyword for keywords in KEYWORDS.values() for keyword in keywords}
NEVER_ENFORCED = ("not", "if", "$dynamicRef")
CONSTRAINTS = {*FOR_VALUES, *NEVER_ENFORCED, "type", "const", "enum", "anyOf", "oneOf", "allOf"}
IDLE = {"uniqueItems": False, "propertyNames": {"type": "string"}, "unevaluatedProperties": False}
TYPE_NAMES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
NATIVE_FORMATS = {"date", "time", "date-time", "uuid"}
HEX = "[0-9a-f]"
HOST = r"[A-Za-z0-9]+(?:-[A-Za-z0-9]+)*"
BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
URI = r"^[A-Za-z][A-Za-z0-9+.-]*:(?:[A-Za-z0-9._~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+$"
FORMATS = {
    "email": rf"^[\w+-]+(?:\.[\w+-]+)*@(?:{HOST}\.)+[A-Za-z]{{2,}}$",
    "uri": URI,
    "url": URI,
    "hostname": rf"^{HOST}(?:\.{HOST})*$",
    "ipv4": rf"^{BYTE}(?:\.{BYTE}){{3}}$",
} | {
    f"uuid{v}": f"^{HEX}{{8}}-{HEX}{{4}}-{v}{HEX}{{3}}-[89ab]{HEX}{{3}}-{HEX}{{12}}$"
    for v in range(1, 9)
}


class Simplifier:
    """Without `details`, it leaves out lengths, patterns and extra properties too."""

    def __init__(self, root: Any, *, details: bool = True) -> None:
        self._root, self._details, self._nodes = root, details, 0
        # llama.cpp names a rule after its reference, so two tools' references must differ.
        self._prefix = xxhash.xxh32_hexdigest(json.dumps(root).encode())
        self._names: dict[int, str] = {}
        self._definitions: Json = {}
        self._pending: list[tuple[str, Any, str]] = []
        self.relaxed: dict[str, None] = {}  # such as "`not` at #/properties/a"
        self.faults: list[str] = []  # what makes it no valid schema

    def run(self) -> Json:
        simple = self._node(self._root, "#", 0, inline=True)
        while self._pending:
            name, target, path = self._pending.pop()
            self._definitions[name] = self._node(target, path, 0)
        return simple | ({"$defs": self._definitions} if self._definitions else {})

    def _relax(self, keyword: str, path: str) -> Json:
        self.relaxed[f"`{keyword}` at {path}"] = None
        return {}

    def _fault(self, keyword: str, path: str, problem: str) -> Json:
        self.faults.append(f"`{keyword}` at {path} {problem}")
        return self._relax(keyword, path)

    def _node(self, schema: Any, path: str, depth: int, *, inline: bool = False) -> Json:
        self._nodes += 1
        if schema is True:
            return {}
        if not isinstance(schema, Mapping):
            return (
                self._relax("false", path)
                if schema is False
                else self._fault("type", path, "is no schema")
            )
        if self._nodes > MOST_NODES or depth > DEEPEST:
            return self._relax("everything", path)
        if "$ref" in schema and not inline and CONSTRAINTS.isdisjoint(schema):
            return self._reference(schema["$ref"], path)
        whole = self._flattened(schema, path)
        for keyword in whole.keys() & NEVER_ENFORCED:
            self._relax(keyword, path)
        if key := next((key for key in ("anyOf", "oneOf") if key in whole), None):
            return self._alternatives(whole, key, path, depth)
        kinds = self._types(whole, path)
        if "const" in whole or "enum" in whole:
            return self._values(whole, kinds, path)
        options = [self._of_type(whole, kind, path, depth + 1) for kind in kinds]
        return {"anyOf": options} if options[1:] else options[0] if options else {}

    def _target(self, reference: object, path: str) -> Any:
        if (target := resolve(self._root, reference)) is None:
            return self._fault("$ref", path, "points to nothing within the schema")
        return self._relax("$ref", path) if loops(self._root, target) else target

    def _reference(self, reference: object, path: str) -> Json:
        if not (target := self._target(reference, path)):
            return {} if target is not False else self._relax("false", path)
        if id(target) not in self._names:
            self._names[id(target)] = name = f"{self._prefix}-{len(self._names)}"
            self._pending.append((name, target, str(reference)))
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _flattened(self, schema: Schema, path: str) -> Json:
        """With what its `$ref` and `allOf` ask for merged in."""

        def on_conflict(keyword: str) -> None:
            if keyword in CONSTRAINTS:
                self._relax(keyword, path)

        whole: Json = {}
        pending: list[Any] = [schema]
        while pending:
            self._nodes += 1
            if (part := pending.pop(0)) is False or self._nodes > MOST_NODES:
                self._relax("allOf", path)
            elif isinstance(part, Mapping):
                pending += [self._target(part["$ref"], path)] if "$ref" in part else []
                pending += as_list(part.get("allOf"))
                own = {key: part[key] for key in part if key not in ("$ref", "allOf")}
                whole = merge(whole, own, on_conflict)
        return whole

    def _alternatives(self, schema: Json, key: str, path: str, depth: int) -> Json:
        shared = {k: v for k, v in schema.items() if k != key and k in CONSTRAINTS}
        options = [
            self._node(
                {"allOf": [shared, option]} if shared else option, f"{path}/{key}/{i}", depth + 1
            )
            for i, option in enumerate(as_list(schema[key]))
            if option is not False
        ]
        return {"anyOf": options} if options else self._relax(key, path)

    def _types(self, schema: Json, path: str) -> list[str]:
        named = as_list(schema.get("type"))
        if any(not isinstance(kind, str) or kind not in KEYWORDS for kind in named):
            self._fault("type", path, f"should be one of {', '.join(KEYWORDS)}")
            return []
        implied = [kind for kind, keys in KEYWORDS.items() if not schema.keys().isdisjoint(keys)]
        kinds = named or implied[:1]
        return list(dict.fromkeys(kinds + ["null"] * bool(kinds and schema.get("nullable"))))

    def _values(self, schema: Json, kinds: list[str], path: str) -> Json:
        key = "const" if "const" in schema else "enum"
        values = [schema["const"]] if key == "const" else as_list(schema["enum"])
        if key == "const" and "enum" in schema and values[0] not in as_list(schema["enum"]):
            self._relax("enum", path)
        for keyword in schema.keys() & FOR_VALUES:
            self._relax(keyword, path)
        if not (fitting := [v for v in values if "type" not in schema or is_of(v, kinds)]):
            self._relax("type" if values else key, path)
        return {"enum": fitting or values} if values else {}

    def _of_type(self, schema: Json, kind: str, path: str, depth: int) -> Json:
        for keyword in schema.keys() & UNENFORCED.get(kind, ()):
            if schema[keyword] != IDLE.get(keyword):
                self._relax(keyword, path)
        match kind:
            case "object":
                return {"type": kind} | self._object(schema, path, depth)
            case "array":
                return {"type": kind} | self._array(schema, path, depth)
            case "string":
                return {"type": kind} | self._string(schema, path)
            case "number" | "integer":
                return {"type": kind} | self._number(schema, kind, path)
        return {"type": kind}

    def _object(self, schema: Json, path: str, depth: int) -> Json:
        described = schema.get("properties", {})
        if not isinstance(described, Mapping):
            return self._fault("properties", path, "should be an object")
        required = [name for name in as_list(schema.get("required")) if isinstance(name, str)]
        # Other properties are valid unless forbidden, but a model that may add them does so.
        others = schema.get("additionalProperties", "properties" not in schema)
        if "patternProperties" in schema:
            others = True
        parts = {name: part for name, part in described.items() if part is not False}
        if len(parts.keys() - set(required)) > MOST_OPTIONAL:
            self._relax("properties", path)
            parts, others = {name: parts[name] for name in required if name in parts}, True
        parts |= {
            name: schema.get("additionalProperties", True) for name in required if name not in parts
        }
        simple: Json = {
            "properties": {
                name: self._node(part, f"{path}/properties/{name}", depth)
                for name, part in parts.items()
            },
            "required": required,
        }
        if others is not False and (self._details or not parts):
            simple["additionalProperties"] = self._node(
                others, f"{path}/additionalProperties", depth
            )
        return simple

    def _array(self, schema: Json, path: str, depth: int) -> Json:
        key = "prefixItems" if "prefixItems" in schema else "items"
        if not isinstance(items := schema.get(key, True), list):
            if items is False:
                return {"items": []}
            return {"items": self._node(items, f"{path}/items", depth)} | self._counts(
                schema, "Items", path
            )
        if key == "prefixItems" and schema.get("items", False) is not False:
            self._relax("items", path)
        if isinstance(least := schema.get("minItems"), int) and least > len(items):
            self._relax("minItems", path)
        most = schema.get("maxItems")
        kept = items[: max(0, most)] if isinstance(most, int) else items
        return {
            "items": [self._node(item, f"{path}/{key}/{i}", depth) for i, item in enumerate(kept)]
        }

    def _string(self, schema: Json, path: str) -> Json:
        simple: Json = {}
        for keyword in [keyword for keyword in ("pattern", "format") if keyword in schema]:
            value = str(schema[keyword])
            pattern = value if keyword == "pattern" else FORMATS.get(value)
            if not simple and keyword == "format" and value in NATIVE_FORMATS:
                simple = {"format": value}
            elif not simple and pattern is not None and self._details:
                try:
                    simple = {"pattern": patterns.for_string(pattern)}
                except patterns.UnsupportedError:
                    self._relax(keyword, path)
            elif not simple:  # a format beside a pattern, as zod writes it, only names that
                self._relax(keyword, path)
        if not simple:
            return self._counts(schema, "Length", path)
        for length in schema.keys() & {"minLength", "maxLength"}:
            self._relax(length, path)
        return simple

    def _counts(self, schema: Json, of: str, path: str) -> Json:
        counts: dict[str, int] = {}
        for keyword in [keyword for keyword in (f"min{of}", f"max{of}") if keyword in schema]:
            count, least = schema[keyword], max(counts.values(), default=0)
            if self._details and is_number(count) and least <= count < patterns.LONGEST_REPEAT:
                counts[keyword] = int(count)
            else:
                self._relax(keyword, path)
        return counts

    def _number(self, schema: Json, kind: str, path: str) -> Json:
        unit = 1 if kind == "integer" else numbers.UNIT
        low, high = -numbers.LARGEST * unit, numbers.LARGEST * unit
        given = [keyword for keyword in BOUNDS if is_number(schema.get(keyword))]
        for keyword in given:
            bound = Decimal(str(schema[keyword])) * unit
            # In draft 4, exclusiveMinimum is true or false, and says how to read minimum.
            is_open = "exclusive" in keyword or schema.get(f"exclusive{keyword.title()}") is True
            if keyword.lower().endswith("minimum"):
                low = max(low, math.floor(bound) + 1 if is_open else math.ceil(bound))
            else:
                high = min(high, math.ceil(bound) - 1 if is_open else math.floor(bound))
        if low > high:
            for keyword in given:
                self._relax(keyword, path)
        if low > high or not given:
            return {}
        if kind == "integer":
            return {"minimum": low, "maximum": high}
        return {"x-pattern": numbers.between(low, high)}  # patches/0015-number-patterns.patch


def is_of(value: object, kinds: list[str]) -> bool:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "number" in kinds or ("integer" in kinds and value == int(value))
    return TYPE_NAMES.get(type(value)) in kinds
