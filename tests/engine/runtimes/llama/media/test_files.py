import subprocess
import sys

import pytest

from keepwarm.engine.runtimes.llama.media import recent
from keepwarm.engine.runtimes.llama.media.files import UnusableError, content_of
from keepwarm.engine.runtimes.llama.media.sources import facts_of
from keepwarm.server.http import limits
from tests.companions import data_url, encoded, picture
from tests.samples import archive, recording


def test_base64_is_taken_as_people_write_it():
    text = encoded(content := picture(1))
    lines = "\r\n".join(text[at : at + 76] for at in range(0, len(text), 76))
    url_safe = text.replace("+", "-").replace("/", "_").rstrip("=")
    quoted = data_url(content).replace("+", "%2B")
    for written in content, text, data_url(content), lines, url_safe, quoted:
        assert content_of(written) == content


@pytest.mark.parametrize("address", ["http://localhost/a", "file:///a", "/tmp/a.png", "a.png", ""])
def test_an_address_is_not_fetched(address):
    with pytest.raises(UnusableError, match=r"fetches no address.*data:image/png;base64"):
        content_of(address)


@pytest.mark.parametrize(
    "url",
    [
        "data:;base64,YSBi",
        "data:video/webm;codecs=vp8,opus;base64,YSBi",
        "data:text/plain; charset=utf-8; BASE64,YSBi",
        "data:image/png,YSBi",
        "data:text/plain,a%20b",
    ],
)
def test_a_data_url_is_taken_as_browsers_write_it(url):
    assert content_of(url) == b"a b"


def test_a_file_that_the_terminal_stopped_reading_is_over_the_limit():
    with pytest.raises(UnusableError, match="96 MiB"):
        content_of(bytes(limits.WITH_FILES // 2 + 1))


@pytest.mark.parametrize(
    "content",
    [
        b"\0\0\0\x18ftypheic" + bytes(40),
        b"<html>Not Found</html>",
        b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
        archive(note="Hello."),
        bytes(range(256)),
        b"",
    ],
    ids=["half a HEIC", "an error page", "EPS", "zip", "bytes", "nothing"],
)
def test_what_is_no_picture_is_refused_as_one(content):
    with pytest.raises(UnusableError, match="Send a photo"):
        facts_of(content, 1000, may_be_text=False)


def test_without_the_extra_the_error_has_the_line_that_installs_it(monkeypatch):
    voice = recording("ogg", "libopus")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UnusableError, match=r"-m pip install av cryptography pillow-heif$"):
        facts_of(voice, 1000, True)
    assert facts_of(b"Hello.", 1000, True) == {"pieces": ["Hello."]}
    monkeypatch.setattr(sys, "getandroidapilevel", lambda: 24, raising=False)
    with pytest.raises(UnusableError, match=r"pkg install .*ffmpeg libheif.* && .*pip install av"):
        facts_of(voice, 1000, True)


def test_no_decoder_is_imported_before_a_file_comes():
    check = "import sys, keepwarm.engine.runtimes.llama.runtime; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"PIL", "av", "chardet", "importlib.metadata", "openpyxl", "pypdf"} & set(modules)


def test_a_result_or_a_refusal_is_worked_out_once_until_it_is_forgotten():
    calls = []

    def refuse():
        calls.append("bad")
        raise UnusableError("is bad.")

    for rounds in 1, 2:
        recent.forget()
        for _ in range(2):
            assert recent.once("good", None, lambda: calls.append("good") or [1]) == [1]
            with pytest.raises(UnusableError, match="is bad"):
                recent.once("bad", None, refuse)
        assert calls == ["good", "bad"] * rounds
