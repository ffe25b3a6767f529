"""Any JSON schema becomes a grammar, and what the grammar lets through fits it, or is named."""

import datetime
import json
import random
import re
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm import InvalidRequestError
from keepwarm.engine.runtimes.llama.grammar.schema import (
    enforceable,
    grammar_of,
    grammar_of_pattern,
    numbers,
)
from tests.engine.runtimes.llama.grammar import Grammar
from tests.standins import standin


@pytest.fixture(scope="session")
def vocabulary(prompter_for):
    return prompter_for(standin("tiny-dense"))[1]


@pytest.fixture(scope="session")
def compiled(vocabulary):
    def compile_(schema):
        found = enforceable(schema, vocabulary.handle)
        return Grammar(vocabulary, grammar_of(found.schema)), found

    return compile_


def drawn(grammar, count):
    rng = random.Random(0)
    return [text for _ in range(count) if (text := grammar.draw(rng)) is not None]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^\d{4}$"}, ["2024"], ["202", "20245", "202a"]),
        ({"pattern": r"^\w+\s\/\S$"}, ["a_1 /x", 'a\t/"'], ["a /", "- /x"]),
        ({"pattern": "ab|^c"}, ["xaby", "cd"], ["dc", "a"]),
        ({"pattern": r"^(?<year>[^\d-]{2}).$"}, ['a"\\'], ["a1b", "a-b"]),
        ({"type": "string", "format": "email"}, ["a.b+c@mail.example"], ["a@b", "a b@c.de"]),
        (
            {"type": "string", "format": "uri"},
            ["https://a.example/b?c=%20"],
            ["a.example", "a:b c"],
        ),
        ({"type": "number", "minimum": 0, "maximum": 1}, [0, 0.25, 1, 1.0], [1.01, -0.1, 2, 10]),
        ({"type": "number", "exclusiveMinimum": 0}, [0.001, 1e15], [0, 0.0, -1]),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, [2], [1]),
        ({"allOf": [{"type": "integer"}, {"enum": [1, "a"]}]}, [1], ["a", 2]),
        (
            {"anyOf": [{"type": "string"}, {"type": "null"}], "maxLength": 3},
            ["abc", None],
            ["abcd"],
        ),
        ({"type": "object", "required": ["b"]}, [{"b": 1}], [{}]),
        ({"properties": {"a": True, "b": False}}, [{"a": [1]}], [{"b": 1}]),
        ({"type": "array", "items": {"$ref": "#"}}, [[[], [[]]]], [[1]]),
        ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"const": 1}}}, [1], [2]),
    ],
)
def test_common_keywords_are_enforced(compiled, schema, good, bad):
    grammar, found = compiled(schema)
    assert found.relaxed == []
    assert [value for value in good + bad if grammar.accepts(json.dumps(value))] == good


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("pattern", {"type": "string", "pattern": "^(?=a)a+$"}),
        ("pattern", {"type": "string", "pattern": r"^\p{L}+$"}),
        ("maxLength", {"type": "string", "maxLength": 2001}),
        ("minLength", {"type": "string", "pattern": "^a+$", "minLength": 2}),
        ("format", {"type": "string", "format": "ipv6"}),
        ("multipleOf", {"type": "integer", "multipleOf": 2}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("maxItems", {"type": "array", "minItems": 5, "maxItems": 1}),
        ("not", {"not": {"type": "null"}}),
        ("propertyNames", {"type": "object", "propertyNames": {"maxLength": 2}}),
        ("properties", {"properties": {f"p{n}": {"type": "null"} for n in range(300)}}),
    ],
)
def test_what_is_not_enforced_is_named(compiled, keyword, schema):
    _, found = compiled({"properties": {"a": {"type": "array", "items": schema}}})
    assert (found.relaxed, found.faults) == ([f"`{keyword}` at #/properties/a/items"], [])


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(ge=1, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


class Owner(pydantic.BaseModel):
    id: uuid.UUID
    wakes: datetime.time
    name: Annotated[str, pydantic.Field(min_length=1, max_length=5)]
    code: Annotated[str, pydantic.Field(pattern=r"^[A-Z]{2}-\d+$")]
    share: Annotated[float, pydantic.Field(gt=0, lt=1)]
    place: tuple[int, bool]
    scores: dict[str, bool]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


def test_what_pydantic_emits_is_enforced_whole(compiled):
    grammar, found = compiled(Owner.model_json_schema())
    assert found.relaxed == []
    texts = drawn(grammar, 12)
    assert len([Owner.model_validate_json(text) for text in texts]) > 6


bounds = st.decimals(-300, 300, places=3)


@given(bounds, bounds, st.decimals(-1, 1, places=4))
def test_a_number_stays_within_its_bounds(compiled, one, other, offset):
    low, high = sorted([one, other])
    pattern = numbers.between(int(low * numbers.UNIT), int(high * numbers.UNIT))
    grammar, _ = compiled({"type": "number", "minimum": float(low), "maximum": float(high)})
    for value in low, high, low + offset, high + offset, (low + high) / 2, Decimal(int(low)):
        text = f"{value.normalize() + 0:f}"
        assert bool(re.match(pattern, text)) == grammar.accepts(text) == (low <= value <= high), (
            text
        )


small, names = st.integers(0, 3), st.sampled_from(["a", "b", "c-^]", "not"])
values = st.none() | st.booleans() | small | st.sampled_from(["", "a", 0.5, [], {"a": 1}])
kinds = st.sampled_from(["object", "array", "string", "number", "integer", "boolean", "null"])
PLAIN = {
    "type": kinds | st.lists(kinds, min_size=1, unique=True),
    "enum": st.lists(values, min_size=1),
    "const": values,
    "required": st.lists(names, unique=True),
    "pattern": st.sampled_from(["^a", r"\d$", "^[^a]*$", r"(a)\1", "", "^(a|)*$"]),
    "uniqueItems": st.booleans(),
    "multipleOf": st.just(2),
    "$ref": st.sampled_from(["#", "#/$defs/it"]),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "minProperties"], small),
    **dict.fromkeys(
        ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], st.floats(-20, 20)
    ),
}


def with_keywords(choices):
    pairs = st.one_of(st.tuples(st.just(keyword), value) for keyword, value in choices.items())
    return st.lists(pairs, max_size=3).map(dict)


def holding(inner):
    several = st.lists(inner, min_size=1, max_size=2)
    parts = {
        **dict.fromkeys(["items", "additionalProperties", "not", "contains"], inner),
        **dict.fromkeys(["anyOf", "allOf", "prefixItems"], several),
        "properties": st.dictionaries(names, inner, max_size=2),
    }
    return st.builds(dict.__or__, with_keywords(PLAIN), with_keywords(parts))


schemas = st.recursive(st.booleans() | with_keywords(PLAIN), holding, max_leaves=6)


@settings(max_examples=300)
@given(holding(schemas), schemas)
def test_any_schema_runs_and_is_either_met_or_warned_of(compiled, schema, definition):
    schema = schema | {"$defs": {"it": definition}}
    grammar, found = compiled(schema)
    assert found.faults == []
    for text in drawn(grammar, 3):
        value = json.loads(text)
        assert found.relaxed or jsonschema.Draft202012Validator(schema).is_valid(value), text


def test_references_that_multiply_take_bounded_work(compiled):
    twice = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    _, found = compiled({"$ref": "#/$defs/d0", "$defs": twice | {"d40": {"type": "null"}}})
    assert found.relaxed


def test_a_pattern_rules_a_whole_reply(vocabulary):
    grammar = Grammar(vocabulary, grammar_of_pattern(r'yes|"n\w"'))
    assert [text for text in ("yes", '"no"', "yes!", "no") if grammar.accepts(text)] == [
        "yes",
        '"no"',
    ]
    with pytest.raises(InvalidRequestError, match="look-around"):
        grammar_of_pattern("(?!a)b")
