"""The README's examples run, and the manual's links lead somewhere."""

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
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md")])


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


@pytest.mark.parametrize(("target", "ends_in"), [("run", "serve --starter"), ("test", "pytest")])
def test_the_two_commands(target, ends_in):
    assert f"\nmake {target} " in README
    plan = subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)
    assert ends_in in plan


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_in_the_index_and_its_links_hold(page):
    assert page.name == "README.md" or f"]({page.relative_to(ROOT)})" in README
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
