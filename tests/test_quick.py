"""What `make check` runs, and what it leaves to `make test`."""

import subprocess
import sys

from tests.standins import ROOT

TESTS = """
import subprocess
from keepwarm import Engine, Request, Settings
from tests.engine.models.files import write_gguf
from tests.standins import standin

def test_right(): assert 1 + 1 == 2
def test_wrong(): assert 1 + 1 == 3
def test_model(): standin("tiny-dense")

def test_process():
    try:
        process = subprocess.Popen(["true"])
    finally:
        process.wait()

def test_worker(tmp_path):
    with Engine(write_gguf(tmp_path / "m.gguf"), settings=Settings(state=tmp_path / "s")) as engine:
        engine.generate(Request(prompt="a"))
"""


def test_only_what_needs_a_model_or_a_process_is_skipped(tmp_path):
    (file := tmp_path / "test_each.py").write_text(TESTS)
    options = ["--disable-plugin-autoload", "-p", "tests.quick", "--quick", "--quiet", file]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.startswith(".Fsss "), done.stdout
