import re
import struct

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm.engine.models import header
from keepwarm.engine.models.architectures import ARCHITECTURES
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.footprint import default_context, memory_needed
from keepwarm.engine.models.header import HeaderError, Unread, read_header
from keepwarm.engine.models.tensor_types import MIXES, TENSOR_TYPES
from tests.engine.models.files import write_gguf
from tests.standins import ROOT

quickly = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("headers")


def string(text):
    return struct.pack("<Q", len(text)) + text


def opening(tensors=0, keys=1, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


awkward_strings = st.binary(max_size=12) | st.builds(
    bytes.__mul__,
    st.sampled_from([b"\0", b"\1", b"\n"]),
    st.sampled_from([7, 8, 128, 129, 256, 257, header.CHUNK + 1]),
)


@quickly
@given(st.lists(st.tuples(awkward_strings, st.sampled_from([1, 255, 256, 700])), max_size=6))
def test_skipping_strings_ends_where_reading_them_does(scratch, runs):
    strings = [text for text, times in runs for _ in range(times if len(text) < 999 else 1)]
    array = struct.pack("<IIQ", 9, 8, len(strings)) + b"".join(map(string, strings))
    last = string(b"last") + struct.pack("<II", 4, 77)
    (path := scratch / "strings").write_bytes(opening(keys=2) + string(b"words") + array + last)

    assert read_header(path).metadata == {"words": Unread(len(strings)), "last": 77}
    assert len(read_header(path, whole=True).metadata["words"]) == len(strings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (opening(version=1), "version 1"),
        (opening(tensors=2**60), "tensors"),
        (opening(keys=2**60), "keys"),
        (opening() + struct.pack("<Q", 2**63), "bytes in a name"),
        (opening() + string(b"k") + struct.pack("<IQ", 8, 2**64 - 1), "claims over"),
        (opening() + string(b"k") + struct.pack("<IIQ", 9, 8, 2**60), "claims over"),
        (opening() + string(b"k") + struct.pack("<IIQQ", 9, 8, 1, 2**64 - 1), "claims over"),
        (opening() + string(b"k") + struct.pack("<IIQ", 9, 9, 1), "unknown type 9"),
        (opening() + string(b"general.alignment") + struct.pack("<II", 4, 0), "alignment"),
        (opening(1, 0) + string(b"t") + struct.pack("<I", 2**31), "dimensions"),
        (opening() + string(b"k")[:5], "cut short"),
    ],
)
def test_a_header_that_claims_too_much_is_refused(tmp_path, content, cause):
    (path := tmp_path / "hostile.gguf").write_bytes(content)
    with pytest.raises(HeaderError, match=cause):
        read_header(path)


@quickly
@given(st.lists(st.tuples(st.integers(0, 520), st.binary(min_size=1, max_size=4)), max_size=3))
def test_any_damage_gives_a_description_or_a_problem(scratch, damage):
    path = write_gguf(scratch / "damaged.gguf")
    with path.open("r+b") as file:
        for position, junk in damage:
            file.seek(position)
            file.write(junk)

    info = describe((path,))

    assert (info.kind == "invalid") == (str(path) in (info.problem or ""))
    assert memory_needed(info, default_context(info, "f16", 1 << 30), "f16", 1) > info.size


def pinned_enum(header_file, prefix):
    source = (ROOT / "vendor/llama.cpp" / header_file).read_text(encoding="utf-8")
    members = re.findall(rf"^ +{prefix}(\w+) += (\d+),", source, re.MULTILINE)
    return {int(number): name for name, number in members if name != "COUNT"}


def test_architectures_are_those_of_the_pinned_llama_cpp():
    source = (ROOT / "vendor/llama.cpp/src/llama-arch.cpp").read_text(encoding="utf-8")
    assert set(re.findall(r'\{ LLM_ARCH_\w+, +"([\w.-]+)"', source)) == ARCHITECTURES


def test_tensor_types_are_those_of_the_pinned_llama_cpp():
    names = {number: kind.name for number, kind in TENSOR_TYPES.items()}
    assert names == pinned_enum("ggml/include/ggml.h", "GGML_TYPE_")
    assert (MIXES[10], MIXES[15], MIXES[27], MIXES[38]) == ("Q2_K", "Q4_K_M", "IQ3_M", "MXFP4_MOE")
    assert MIXES.items() <= pinned_enum("include/llama.h", "LLAMA_FTYPE_MOSTLY_").items()
    for kind in gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q8_0:
        assert TENSOR_TYPES[kind][1:] == gguf.GGML_QUANT_SIZES[kind]
