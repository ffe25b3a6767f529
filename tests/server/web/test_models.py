"""Downloading and deleting models, and those that are damaged or gone."""

import shutil
import threading

import httpx
import pytest
from playwright.sync_api import expect

from tests.engine.models.mock_hub import MockHub
from tests.server.common import STORY
from tests.server.web.records import open_stored, record, turns
from tests.server.web.tab import DESKTOP, HOST
from tests.serving import serve
from tests.standins import standin


class GatedHub(MockHub):
    """It sends half of a file, and the rest once `gate` is set."""

    gate = threading.Event()

    def send_file(self, http):
        (content,) = self.repositories["org/parrot"].values()
        http.send_response(200)
        http.send_header("Content-Length", len(content))
        http.end_headers()
        http.wfile.write(content[: len(content) // 2])
        self.gate.wait(30)
        http.wfile.write(content[len(content) // 2 :])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(folder):
    args = ["--threads", "1", "--context", "512", "--allow-host", HOST, "--models", folder]
    with GatedHub().running() as hub, pytest.MonkeyPatch.context() as patch:
        hub.repositories["org/parrot"] = {"parrot-Q8_0.gguf": standin("parrot-chat").read_bytes()}
        patch.setenv("HF_ENDPOINT", hub.address)
        with serve(args=args) as running:
            yield running


@pytest.fixture(autouse=True)
def _empty_folder(folder):
    yield
    for file in folder.rglob("*.gguf"):
        file.unlink()


def test_a_model_is_downloaded_with_progress_used_and_deleted(visit, server, folder):
    tab = visit(server).open()
    tab.button("Get a model").click()
    models, name = tab.page.get_by_role("region", name="Models"), "parrot-Q8_0"
    field = tab.page.get_by_label("Model to download")
    field.fill("org/absent")
    tab.button("Download").click()
    expect(models).to_contain_text("The download of org/absent did not finish.")
    field.fill("org/parrot")
    tab.button("Download").click()
    bar = models.get_by_role("progressbar", name="Downloading org/parrot: ")
    expect(bar).to_be_visible()
    assert 0 <= bar.evaluate("(bar) => bar.position") <= 0.5
    GatedHub.gate.set()
    expect(models).to_contain_text(f"{name} is ready to use.")

    tab.page.go_back()
    tab.ask("Hello.")
    expect(tab.text).to_have_text(STORY)
    tab.open_status()
    tab.button(f"Delete the model {name}").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text(name)
    tab.button("Delete").click()
    expect(models).to_contain_text("No models yet.")
    expect(tab.notices).to_be_empty()
    assert list(folder.rglob("*.gguf")) == []


def test_a_damaged_or_missing_model_is_named_before_another_answers(visit, server, folder):
    (folder / "cut.gguf").write_bytes(standin("parrot-chat").read_bytes()[:5000])
    for name in "going", "staying":
        shutil.copy(standin("parrot-chat"), folder / f"{name}.gguf")
    chats = [record(*turns((name, "Yes."), model=name), name=name) for name in ("cut", "going")]
    tab = open_stored(visit(server, DESKTOP), *chats)
    composer = tab.page.locator("#composer")
    expect(composer).to_contain_text("The model cut is damaged.")
    tab.draft.fill("Hello.")
    expect(tab.button("Send")).to_be_disabled()
    tab.open_status()
    problem = httpx.get(f"{server.url}/v1/models/cut").json()["problem"]
    expect(tab.row("Models", "cut")).to_contain_text(f"It cannot be used: {problem}")

    with tab.page.expect_response("**/v1/models?all=true"):
        tab.chats.get_by_text("going").click()
    (folder / "going.gguf").unlink()  # the page has yet to hear of it
    tab.button("Regenerate").click()
    expect(tab.reply).to_contain_text("The model going is no longer on the server.")
    assert tab.sent == []
    tab.button("Use staying").click()
    tab.press("Try again")
    expect(tab.reply).to_contain_text("staying wrote")
