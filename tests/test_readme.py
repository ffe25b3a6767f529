"""The README's examples run."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.server.common import STORY
from tests.serving import serve
from tests.standins import ROOT, standin

README = (ROOT / "README.md").read_text()


@pytest.fixture(scope="module")
def server():
    with serve(standin("parrot-chat"), args=["--threads", "1", "--context", "512"]) as running:
        yield running


def run_example(server, opening, *interpreter):
    (example,) = re.findall(rf"```\w+\n({opening}.*?)```", README, re.DOTALL)
    command = [*interpreter, "-c", example.replace("http://127.0.0.1:8080", server.url)]
    return subprocess.check_output(command, env=os.environ | {"no_proxy": "*"}, text=True)


def test_the_curl_line(server):
    reply = json.loads(run_example(server, "curl ", "sh"))
    assert reply["choices"][0]["message"]["content"] == STORY


def test_the_python_client(server):
    cached = run_example(server, "from openai", sys.executable).split()[0]
    assert int(cached) > 10


@pytest.mark.parametrize(
    ("target", "ends_in"), [("run", "serve --starter"), ("check", "--quick"), ("test", "pytest")]
)
def test_the_make_commands(target, ends_in):
    assert f"\nmake {target} " in README
    plan = subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)
    assert ends_in in plan
