import enum
import os
import pickle
from array import array
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from keepwarm import Embeddings, Media, Message, ModelError, Request, Sampling
from keepwarm.engine.ipc import codec, messages


def received(message):
    line = codec.encode(message)
    assert line.index(b"\n") == len(line) - 1
    return codec.decode(line)


json_values = st.recursive(
    st.sampled_from(["list", "Path", "Stop", "\n", "\ud83e", 10, 2**70, 0.5, True, None]),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=10,
)


@given(json_values)
def test_a_clients_json_is_never_decoded_as_one_of_our_types(value):
    sent = messages.Generate(Request(json_schema={"const": value}))
    assert received(sent).request.json_schema == {"const": value}


@given(st.lists(st.sampled_from(b"\n\xdb\xdc\xdd")).map(bytes))
@example(bytes(range(256)))
def test_bytes_arrive_as_they_are(data):
    assert received(Media(data)) == Media(data)


def test_a_file_takes_little_more_than_its_size():
    photo = np.random.default_rng(0).bytes(100_000)
    assert len(codec.encode(Media(photo))) < 1.02 * len(photo)


def test_a_programs_own_kinds_of_value_arrive_as_plain_ones():
    role = enum.Enum("Role", {"USER": "user"}, type=str).USER
    request = received(
        Request(
            messages=(Message(role),),
            prompt=range(3),
            sampling=Sampling(temperature=np.float64(0.5)),
            json_schema=MappingProxyType({"required": ("a",)}),
        )
    )
    assert (request.prompt, request.json_schema) == ([0, 1, 2], {"required": ["a"]})
    assert (request.messages[0].role, request.sampling.temperature) == ("user", 0.5)
    assert received(Embeddings("m", [array("d", [0.1])], 1)).vectors == [[0.1]]
    assert received(Path("a/b")) == Path("a/b")


def test_an_error_keeps_its_kind_and_its_field():
    error = received(ModelError("It is damaged.", "model"))
    assert (type(error), str(error), error.param) == (ModelError, "It is damaged.", "model")


@pytest.mark.parametrize("value", [print, {1}, type("Mine", (Message,), {})("user")])
def test_what_is_not_plain_data_fails_its_sender(value):
    with pytest.raises(TypeError, match="not plain data"):
        codec.encode(Request(template_kwargs={"value": value}))


def test_a_line_that_names_a_function_is_refused_and_not_run(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(pickle.UnpicklingError, match="mkdir is not plain data"):
        codec.decode(pickle.dumps(Call(), protocol=0))
    assert not (tmp_path / "made").exists()
