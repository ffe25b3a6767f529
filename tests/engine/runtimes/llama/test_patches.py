import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from keepwarm import InvalidRequestError, Message, Request, Sampling, Tool, gather
from tests.real_models import smollm2
from tests.standins import ROOT, standin


@pytest.mark.parametrize("patch", sorted(ROOT.glob("patches/*.patch")), ids=lambda path: path.stem)
def test_a_patch_says_why_it_exists_and_what_fails_without_it(patch):
    preamble = patch.read_text().partition("\n--- ")[0]
    assert "without it" in preamble.lower()
    for file, test in re.findall(r"((?:tests|bench)/[\w/]+\.py)(?:::(\w+))?", preamble):
        assert test in (ROOT / file).read_text()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AMX is x86's")
def test_the_amx_tiles_are_configured(tmp_path):
    """It needs no AMX: the test's own asm reads as much as GCC 12 says that ldtilecfg does."""
    source = (ROOT / "vendor/llama.cpp/ggml/src/ggml-cpu/amx/mmq.cpp").read_text()
    configuring = re.search(r"struct tile_config_t.*?done = true;\n}", source, re.DOTALL)[0]
    (tmp_path / "tiles.cpp").write_text(
        "#include <cstdint>\nint rows;\n#define _tile_loadconfig(config) "
        'asm volatile("movzbl 55(%2), %0" : "=r"(rows) : "m"(*(void **) config), "r"(config))\n'
        f"{configuring}\nint main() {{ ggml_tile_config_init(); return rows; }}"
    )
    subprocess.run(["c++", "-O3", "tiles.cpp", "-o", "tiles"], cwd=tmp_path, check=True)
    assert subprocess.run(tmp_path / "tiles", check=False).returncode == 16


def test_bindings_are_private_and_load_on_android(tmp_path):
    script = (
        "import os, sys; os.environ['LLAMA_CPP_LIB_PATH'] = '/nowhere'; sys.platform = 'android'\n"
        "from keepwarm.engine.runtimes.llama.native import llama\n"
        "print(llama.llama_max_devices() > 0, 'llama_cpp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


@pytest.mark.skipif(not Path("/proc").exists(), reason="only Linux hands back pages this way")
def test_an_unused_context_takes_no_memory(start_engine):
    def resident(context):
        engine = start_engine(standin("tiny-dense"), defaults={"context": context})
        engine.generate(Request(prompt="Hello", max_tokens=2))
        return psutil.Process(engine.model("tiny-dense").pid).memory_info().rss

    cache_size = 400_000 * 512
    assert resident(400_000) - resident(256) < cache_size / 2


def test_schemas_and_grammars_stay_out_of_the_log(start_engine, capfd):
    engine, messages = start_engine(standin("tiny-dense")), [Message("user", "Hi")]
    tool = Tool("find", parameters={"properties": {"q": {"type": "string", "pattern": "secret"}}})
    reply = engine.generate(Request(messages=messages, tools=[tool], max_tokens=1))
    assert reply.finished.reason == "length"
    with pytest.raises(InvalidRequestError, match="Undefined rule identifier 'secret'"):
        engine.generate(Request(messages=messages, grammar="root ::= secret"))
    assert "secret" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('root ::= "a" root "b" | "a" root "c" | "a" root "d"', "too ambiguous"),
        (r'root ::= "Hello! How can I help you today?" "\x00"', "no token leads on"),
    ],
)
def test_a_hopeless_grammar_fails_only_its_own_request(start_engine, grammar, cause):
    engine, greeting = start_engine(smollm2()), [Message("user", "Hi")]
    engine.generate(Request(messages=greeting, max_tokens=1))
    (before,) = engine.loaded()
    sampling = Sampling(temperature=0, top_k=1)
    with pytest.raises(InvalidRequestError, match=cause):
        engine.generate(Request(messages=greeting, grammar=grammar, sampling=sampling))
    assert engine.generate(Request(messages=greeting, max_tokens=2)).message.content
    assert engine.loaded()[0].pid == before.pid


def test_sequences_that_decode_together_keep_their_cells_in_blocks(
    start_engine, monkeypatch, capfd
):
    monkeypatch.setenv("LLAMA_VERBOSE", "1")
    monkeypatch.setenv("LLAMA_KV_CACHE_DEBUG", "3")
    engine = start_engine(standin("tiny-dense"), defaults={"context": 256, "drafts": False})
    asked = [Request(prompt=[n, n], max_tokens=30, ignore_eos=True, cache=False) for n in (5, 6)]
    list(map(gather, [engine.stream(each) for each in asked]))
    assert re.search(r"0{20,}\.+1{20,}", capfd.readouterr().err)


def test_every_marker_passes_the_quick_filter():
    source = (ROOT / "vendor/llama.cpp/src/llama-vocab.cpp").read_text()
    markers = re.findall(r't\.first == "([^"]*)"', source)
    assert len(markers) > 50
    assert [text for text in markers if not ("<" in text or text.startswith("["))] == []
