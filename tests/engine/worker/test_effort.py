"""No schema, grammar, template or text keeps a model from its other requests.

The limits are in processor time. Whatever else a request costs depends on the machine, so that is
measured in what it took to start the worker.
"""

import json
import random
import subprocess
from contextlib import suppress

import psutil
import pytest

from keepwarm import ContextLengthError, InvalidRequestError, Message, Request
from tests.standins import standin

LIMITS = 0.2 + 0.75 + 1 + 8 * 0.15  # seconds: for a schema, its grammar, and eight tokens
RENDERING_LIMIT = 10
NO_PROCESSOR_TIME = """
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec * now) {
    *now = (struct timespec){1, 0};
    return clock == CLOCK_THREAD_CPUTIME_ID ? 0 : syscall(SYS_clock_gettime, clock, now);
}
"""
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
    assert processor_seconds(engine) - before < LIMITS + 2 * before
    assert engine.generate(Request(messages=HELLO, max_tokens=2)).finished.reason == "length"


def test_an_endless_template_holds_up_nobody_and_ends_with_its_request(start_engine, tmp_path):
    (template := tmp_path / "endless.jinja").write_text(ENDLESS)
    engine = start_engine(standin("tiny-dense"), defaults={"template": template})
    polite = Request(messages=HELLO, max_tokens=2)
    engine.generate(polite)
    for _ in range(8):  # more than there are threads to render
        before = processor_seconds(engine)
        with engine.stream(Request(messages=[Message("user", "spin")])):
            assert engine.generate(polite).finished.reason == "length"
        assert processor_seconds(engine) - before < RENDERING_LIMIT - 1, "one ran to its limit"


def test_a_message_of_four_million_spaces_is_refused(start_engine):
    engine = start_engine(standin("tiny-dense"))
    engine.generate(Request(messages=HELLO, max_tokens=1))
    before = processor_seconds(engine)
    with pytest.raises(ContextLengthError):
        engine.generate(Request(messages=[Message("user", " " * 4_000_000 + "a")]))
    assert processor_seconds(engine) - before < 3 * before


@pytest.fixture
def no_limits(tmp_path, monkeypatch):
    """A worker's threads seem to take no time, so that a slow machine relaxes no schema."""
    compiler = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library := tmp_path / "clock.so"]
    subprocess.run(compiler, input=NO_PROCESSOR_TIME, text=True, check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))


@pytest.mark.parametrize(
    "values", [["a", "ab", "aé", "aè", 1, 12, None], None], ids=["odd", "long"]
)
def test_a_long_enum_is_enforced(start_engine, no_limits, values):
    rng, engine = random.Random(0), start_engine(standin("tiny-dense"))
    values = values or ["".join(rng.choices("abcdefghij", k=8)) for _ in range(2500)]
    schema = {"type": "array", "items": {"enum": values}, "minItems": 4, "maxItems": 4}
    engine.generate(Request(messages=HELLO, max_tokens=1))
    before = processor_seconds(engine)
    reply = engine.generate(Request(messages=HELLO, json_schema=schema, max_tokens=200))
    assert processor_seconds(engine) - before < 5 * before
    # The long one does not fit in the context, so the model is not shown it.
    assert all("is enforced, but" in warning for warning in reply.started.warnings)
    assert all(value in values for value in json.loads(reply.message.content))
