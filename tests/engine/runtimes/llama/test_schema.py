import re

import pytest

from keepwarm import InvalidRequestError
from keepwarm.engine.runtimes.llama.schema import require_enforceable


def holding(schema):
    return {"type": "object", "properties": {"a": {"type": "array", "items": schema}}}


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("pattern", {"type": "string", "pattern": "abc"}),
        ("pattern", {"type": "string", "pattern": "^(?=a)a+$"}),
        ("maxLength", {"type": "string", "maxLength": 2001}),
        ("minLength", {"type": "string", "pattern": "^a+$", "minLength": 2}),
        ("format", {"type": "string", "format": "email"}),
        ("minimum", {"type": "number", "minimum": 0}),
        ("multipleOf", {"type": "integer", "multipleOf": 2}),
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("minItems", {"type": "array", "minItems": 5, "maxItems": 1}),
        ("type", {"type": "integer", "enum": [1, "two"]}),
        ("not", {"not": {"type": "null"}}),
        ("required", {"type": "object", "required": ["b"]}),
        ("maxLength", {"anyOf": [{"type": "string"}], "maxLength": 3}),
        ("allOf", {"allOf": [{"type": "integer"}, {"enum": [1]}]}),
    ],
)
def test_what_would_be_loosened_is_refused_by_name(keyword, schema):
    place = re.escape(f"`{keyword}` at #/properties/a/items cannot")
    with pytest.raises(InvalidRequestError, match=place):
        require_enforceable(holding(schema), "response_format")


def test_what_the_grammar_holds_is_accepted_until_a_reference_dangles():
    schema = {
        "$defs": {"n": {"type": "integer", "minimum": 1, "description": "not", "default": 1}},
        "type": "object",
        "properties": {
            "not": {"$ref": "#/$defs/n", "description": "a property may bear a keyword's name"},
            "code": {"type": "string", "pattern": "^[A-Z]{3}$"},
            "day": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
            "tags": {
                "type": "array",
                "items": {"enum": ["a"]},
                "maxItems": 3,
                "uniqueItems": False,
            },
        },
        "required": ["not"],
        "additionalProperties": False,
    }
    require_enforceable(schema, "response_format")
    with pytest.raises(InvalidRequestError, match=r"cannot resolve \$ref"):
        require_enforceable(schema | {"$defs": {}}, "response_format")
