"""Links in the manual, and paths named in the manual, patches and comments, lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FOLDERS = ("bench", "cmake", "docs", "engine", "patches", "scripts", "server", "tests")
TEXT = {".md", ".patch", ".py", ".cpp", ".h", ".cmake", ".txt", ".sh", ".toml", ".yaml", ".js"}
PATH = re.compile(rf"(?<![\w/.-])((?:{'|'.join(FOLDERS)})/[\w/.-]*[\w/])")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_in_the_index_and_its_links_resolve(page):
    index = (ROOT / "README.md").read_text()
    assert page.name == "README.md" or f"]({page.relative_to(ROOT)})" in index
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_path_that_is_named_exists():
    files = [ROOT / "Dockerfile", ROOT / "Makefile"]
    for found in ROOT.iterdir(), *((ROOT / folder).rglob("*") for folder in FOLDERS):
        files += [file for file in found if file.suffix in TEXT]
    files.remove(ROOT / "CHANGELOG.md")  # it names what has been removed
    missing = []
    for file in files:
        text = file.read_text()
        if file.suffix == ".patch":  # the diff names llama.cpp's files
            text = text.partition("\n--- ")[0]
        missing += [(file, path) for path in PATH.findall(text) if not (ROOT / path).exists()]
    assert missing == []
