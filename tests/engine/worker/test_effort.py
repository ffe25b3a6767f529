"""No schema, grammar, template or text keeps a model from its other requests."""

import json
import random
from contextlib import suppress

import psutil
import pytest

from keepwarm import ContextLengthError, InvalidRequestError, Message, Request
from tests.standins import standin

HELLO = [Message("user", "Hello")]
DOUBLING = {
    "$ref": "#/$defs/d0",
    "$defs": {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    | {"d40": {"type": "string"}},
}
HOSTILE = {
    "doubling references": {"json_schema": DOUBLING},
    "doubling rules": {
        "grammar": "root ::= r0\n"
        + "".join(f'r{n} ::= r{n + 1} "a" | r{n + 1} "b"\n' for n in range(30))
        + 'r30 ::= "c"'
    },
    "a long enum": {"json_schema": {"enum": [f"{n * 7919:x} value" for n in range(20_000)]}},
    "optional properties": {
        "json_schema": {
            "type": "object",
            "properties": {f"field{n}": {"type": "integer"} for n in range(1000)},
        }
    },
}
ENDLESS = """{% for message in messages %}{{ message.content }}{% if message.content == "spin" %}
{% for a in range(9000) %}{% for b in range(9000) %}{% endfor %}{% endfor %}
{% endif %}{% endfor %}"""


def processor_seconds(engine):
    return sum(psutil.Process(engine.loaded()[0].pid).cpu_times()[:2])


@pytest.mark.parametrize("options", HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_constraint_is_handled_or_refused(start_engine, options):
    engine = start_engine(standin("tiny-dense"))
    engine.generate(Request(messages=HELLO, max_tokens=1))
    before = processor_seconds(engine)
    with suppress(InvalidRequestError):
        engine.generate(Request(messages=HELLO, max_tokens=8, **options))
    assert processor_seconds(engine) - before < 5  # it was minutes
    assert engine.generate(Request(messages=HELLO, max_tokens=2)).finished.reason == "length"


def test_an_endless_template_holds_up_nobody_and_ends_with_its_request(start_engine, tmp_path):
    (template := tmp_path / "endless.jinja").write_text(ENDLESS)
    engine = start_engine(standin("tiny-dense"), defaults={"template": template})
    polite = Request(messages=HELLO, max_tokens=2)
    engine.generate(polite)
    before = processor_seconds(engine)
    for _ in range(8):  # more than there are threads to render
        with engine.stream(Request(messages=[Message("user", "spin")])):
            assert engine.generate(polite).finished.reason == "length"
    assert processor_seconds(engine) - before < 9, "one of them ran to its limit"


def test_a_message_of_four_million_spaces_is_refused(start_engine):
    engine = start_engine(standin("tiny-dense"))
    engine.generate(Request(messages=HELLO, max_tokens=1))
    before = processor_seconds(engine)
    with pytest.raises(ContextLengthError):
        engine.generate(Request(messages=[Message("user", " " * 4_000_000 + "a")]))
    assert processor_seconds(engine) - before < 2


@pytest.mark.parametrize(
    "values", [["a", "ab", "aé", "aè", 1, 12, None], None], ids=["odd", "long"]
)
def test_a_long_enum_is_enforced(start_engine, values):
    rng, engine = random.Random(0), start_engine(standin("tiny-dense"))
    values = values or ["".join(rng.choices("abcdefghij", k=8)) for _ in range(2500)]
    schema = {"type": "array", "items": {"enum": values}, "minItems": 4, "maxItems": 4}
    reply = engine.generate(Request(messages=HELLO, json_schema=schema, max_tokens=200))
    assert not reply.started.warnings
    assert all(value in values for value in json.loads(reply.message.content))
