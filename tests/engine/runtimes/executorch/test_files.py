"""Finding, reading and refusing .pte files and their tokenizers."""

import json
import os
import random
import re
import shutil
import struct
import subprocess
import sys
import tomllib

import pytest

from keepwarm import Message, ModelError, Request
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.header import HeaderError
from keepwarm.engine.models.pte.program import read_program
from keepwarm.engine.models.registry import Registry
from keepwarm.engine.runtimes.executorch import requirements
from keepwarm.engine.runtimes.executorch.tokenizer import Tokenizer
from keepwarm.engine.runtimes.llama.prompt.chat import Template
from keepwarm.engine.runtimes.llama.prompt.vocabulary import Vocabulary
from tests.engine.runtimes.executorch.standins import (
    CONTEXT,
    CONTROLS,
    VOCABULARY,
    pte,
    tokenizer,
    tokens,
)
from tests.standins import ROOT

HELLO = Request(messages=[Message("user", "river")], max_tokens=2)


def for_backend(backend, folder):
    """A copy of a model, in which every delegate names another backend."""
    shutil.copytree(pte("own").parent, folder, dirs_exist_ok=True)
    old, new = (struct.pack("<I15s", len(n), n.encode()) for n in ("XnnpackBackend", backend))
    (folder / "own.pte").write_bytes(pte("own").read_bytes().replace(old, new))
    return folder / "own.pte"


@pytest.mark.parametrize(
    ("name", "interface", "context", "backends"),
    [
        ("own", "pte-forward", CONTEXT, ("XnnpackBackend",)),
        ("stock", "pte-forward", 512, ()),
        ("by-position", "pte-forward", 512, ()),
        ("qualcomm", "pte-qualcomm", CONTEXT, ()),
    ],
)
def test_the_header_gives_the_interface_context_and_backends(name, interface, context, backends):
    info = describe((pte(name),))
    assert (info.format, info.kind, info.vocabulary) == ("pte", "chat", VOCABULARY)
    assert info.architecture == interface
    assert (info.trained_context, info.backends) == (context, backends)
    cache = context * 2 * 2 * 2 * 16 * 4  # layers, keys and values, heads, their size, a float
    assert info.fixed_memory > cache


def test_magic_bytes_decide_what_a_file_is(tmp_path):
    shutil.copy(pte("own"), tmp_path / "blob")
    shutil.copy(pte("own"), tmp_path / "misnamed.gguf")
    shutil.copy(pte("uncached"), tmp_path)
    (tmp_path / "short.pte").write_bytes(pte("own").read_bytes()[:-5000])
    (tmp_path / "zip.pte").write_bytes(b"PK\3\4" * 10)
    (tmp_path / "notes.txt").write_text("not a model")
    found = {info.id: info.problem or info.format for info in Registry([], [tmp_path], {}).scan()}
    assert (found.pop("blob"), found.pop("misnamed")) == ("pte", "pte")
    assert "exported without a KV cache" in found.pop("uncached")
    assert "is cut short: it lacks" in found.pop("short")
    assert "is neither a GGUF nor an ExecuTorch file" in found.pop("zip")
    assert not found


@pytest.mark.parametrize("name", ["recurrent", "qualcomm"])
def test_a_damaged_header_is_a_problem_and_never_an_exception(tmp_path, name):
    sound, rng = pte(name).read_bytes(), random.Random(0)
    (file := tmp_path / "fuzzed.pte").write_bytes(sound)
    places = offsets_read(file)
    kinds = set()
    with file.open("r+b", buffering=0) as out:
        for _ in range(600):
            spots = rng.sample(places, rng.randint(1, 3))
            for spot in spots:
                out.seek(spot)
                out.write(rng.choice([rng.randbytes(1), b"\0", b"\1", b"\xff" * 4, b"\0" * 4]))
            info = describe((file,))
            kinds.add(info.kind)
            assert info.problem or min(info.trained_context, info.vocabulary) > 0
            for spot in spots:
                out.seek(spot)
                out.write(sound[spot : spot + 4])
    assert kinds == {"chat", "invalid"}


def offsets_read(file):
    """Damage anywhere else would test nothing."""

    offsets, pread = set(), os.pread
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "pread", lambda f, size, at: offsets.add(at) or pread(f, size, at))
        read_program(file)
    return sorted(offsets)


def test_a_small_file_that_describes_a_vast_program_is_given_up_on(tmp_path):
    """All of its methods point to one table, and all of that table's delegates to another."""

    def many(count=20_000):  # a vector whose items all point just past an index that follows it
        return struct.pack(f"<I{count}I", count, *range(4 * count + 20, 20, -4))

    def index(field):
        return struct.pack("<10H", 20, 8, *(4 * (slot == field) for slot in range(8)))

    table = struct.pack("<iI", 20, 4)
    parts = [struct.pack("<I", 28), b"ET12", index(1), table, many(), index(7), table, many()]
    (file := tmp_path / "vast.pte").write_bytes(b"".join([*parts, index(None), table]))
    with pytest.raises(HeaderError, match="far longer than any model's"):
        read_program(file)


@pytest.mark.parametrize(
    ("backend", "cause"),
    [("QnnBackend", r"own\.pte .*Qualcomm.*QNN"), ("CoreMLBackend", "needs CoreMLBackend")],
)
def test_a_backend_that_is_not_here_is_named(start_engine, tmp_path, backend, cause):
    engine = start_engine(for_backend(backend, tmp_path / "model"))
    assert engine.model("own").info.backends == (backend,)
    with pytest.raises(ModelError, match=cause):
        engine.generate(HELLO)


def test_an_npu_without_its_libraries_gets_its_own_error(tmp_path):
    (tmp_path / "fastrpc-cdsp").touch()
    with pytest.raises(ModelError, match="QNN libraries on LD_LIBRARY_PATH"):
        requirements.require_npu("model.pte", tmp_path)


def test_a_state_that_cannot_be_cleared_is_refused(start_engine):
    with pytest.raises(ModelError, match="keeps a state that position 0 does not clear"):
        start_engine(pte("stuck")).generate(HELLO)


def test_without_the_extra_it_is_listed_and_asking_gives_the_command(
    start_engine, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(
        "import importlib.metadata, sys\n"
        "sys.modules['torch'] = sys.modules['executorch'] = None\n"
        "importlib.metadata.Distribution.discover = lambda **_: iter(())\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    listing = ["models", "--json", "--models", pte("own").parent, "--state", tmp_path / "other"]
    (model,) = json.loads(subprocess.check_output([sys.executable, "-m", "keepwarm", *listing]))
    assert (model["id"], model["kind"], model["context"]) == ("own", "chat", CONTEXT)
    with pytest.raises(ModelError, match=r"executorch is not installed.* pip install executorch=="):
        start_engine(pte("own")).generate(HELLO)


def test_the_command_installs_what_the_extra_does_and_what_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extra = set(project["project"]["optional-dependencies"]["executorch"])
    tested = {line.partition(";")[0] for line in project["dependency-groups"]["dev"]}
    assert extra == set(requirements.PACKAGES) <= tested


def test_the_tokenizer_is_beside_the_file_or_named_in_the_config(start_engine, tmp_path):
    alone = shutil.copy(pte("own"), tmp_path)
    with pytest.raises(ModelError, match=re.escape(f"there is no {tmp_path}/tokenizer.json")):
        start_engine(alone).generate(HELLO)
    (named := tmp_path / "words.json").write_text(json.dumps(tokenizer()))
    reply = start_engine(alone, defaults={"tokenizer": named}).generate(HELLO)
    chatml = "<|begin_of_text|> <|im_start|> user \n river <|im_end|> \n <|im_start|> assistant \n"
    assert reply.started.prompt_tokens == len(chatml.split(" "))


def open_tokenizer(folder, content=None, size=VOCABULARY, endings=()):
    (folder / "tokenizer.json").write_text(content or json.dumps(tokenizer()))
    return Tokenizer(folder / "tokenizer.json", size, endings).handle


@pytest.mark.parametrize("opening", ["", "{{ bos_token }}"])
def test_the_template_beside_it_is_used_and_a_prompt_has_one_bos(tmp_path, opening):
    (tmp_path / "chat_template.jinja").write_text(opening + "{{ messages[0].content }}")
    model = open_tokenizer(tmp_path)
    prompt = Vocabulary(model).tokenize(Template(model).render(HELLO).prompt)
    assert [tokens()[token] for token in prompt] == [CONTROLS[0], "river"]


def test_only_special_tokens_end_a_turn(tmp_path):
    start, end = map(tokens().index, CONTROLS[1:])
    vocabulary = Vocabulary(open_tokenizer(tmp_path, endings=[2, start]))
    assert list(filter(vocabulary.ends_turn, range(VOCABULARY))) == [start, end]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"size": 2 * VOCABULARY}, f"it has {VOCABULARY} tokens, and the model has"),
        ({"size": VOCABULARY // 2}, f"it has {VOCABULARY} tokens, and the model has"),
        ({"content": "[1, 2"}, "not as expected"),
        ({"content": json.dumps(tokenizer() | {"pre_tokenizer": None})}, "splits text"),
        ({"content": json.dumps(tokenizer() | {"added_tokens": []})}, "names its eos_token"),
    ],
)
def test_a_wrong_tokenizer_is_refused(tmp_path, given, cause):
    with pytest.raises(ModelError, match=rf"tokenizer\.json cannot be used: .*{cause}"):
        open_tokenizer(tmp_path, **given)
