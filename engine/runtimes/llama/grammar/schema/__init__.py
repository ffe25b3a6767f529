"""From a client's JSON schema or regular expression to what llama.cpp's grammars can enforce."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from keepwarm.engine.runtimes.llama.grammar.schema import patterns
from keepwarm.engine.runtimes.llama.grammar.schema.simplify import Simplifier
from keepwarm.engine.runtimes.llama.native import (
    NativeError,
    bridge,
    checked,
    from_json,
    to_json,
)
from keepwarm.engine.types.errors import InvalidRequestError

Schema = Mapping[str, Any]

ANY_VALUE = {"description": "any value"}  # llama.cpp takes an empty schema for no schema
MOST_NAMED = 5  # keywords in one warning


class Enforceable(NamedTuple):
    schema: Schema
    relaxed: list[str]  # keywords and their places
    faults: list[str]  # what makes the original no valid schema

    def warnings(self, subject: str) -> list[str]:
        named, others = ", ".join(self.relaxed[:MOST_NAMED]), len(self.relaxed) - MOST_NAMED
        more = f" and {others} more" if others > 0 else ""
        return [f"{subject}: not enforced: {named}{more}."] if named else []


def enforceable(schema: Schema, vocabulary: int) -> Enforceable:
    return _enforceable(to_json(schema), vocabulary)


@lru_cache(maxsize=256)  # a client sends the same tools on every turn
def _enforceable(text: bytes, vocabulary: int) -> Enforceable:
    """llama.cpp limits a grammar's size in ways that only compiling it shows."""
    for details in True, False:
        simplifier = Simplifier(json.loads(text), details=details)
        if compiles(simple := simplifier.run() or ANY_VALUE, vocabulary):
            return Enforceable(simple, sorted(simplifier.relaxed), simplifier.faults)
    coarsest = {"type": "object"} if simple.get("type") == "object" else ANY_VALUE
    return Enforceable(coarsest, ["`everything` at #"], simplifier.faults)


def compiles(schema: Schema, vocabulary: int) -> bool:
    try:
        return bool(checked(bridge.kw_schema_compiles(vocabulary, to_json(schema))))
    except NativeError:
        return False


def grammar_of(schema: Schema) -> str:
    """The schema must be an enforceable one."""
    return str(from_json(bridge.kw_schema_grammar(to_json(schema))))


def grammar_of_pattern(pattern: str) -> str:
    try:
        return grammar_of({"type": "number", "x-pattern": patterns.for_text(pattern)})
    except (patterns.UnsupportedError, NativeError) as error:
        raise InvalidRequestError(f"The pattern cannot be enforced: {error}.", "pattern") from error
