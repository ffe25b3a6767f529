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
from tests.serving import serve, wait_until
from tests.standins import standin


class GatedHub(MockHub):
    """It sends half of a file, and the rest once `gate` is set."""

    gate = threading.Event()

    def send_file(self, http):
        self.downloads.append(http.path)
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
def hub():
    with GatedHub().running() as running:
        running.repositories["org/parrot"] = {
            "parrot-Q8_0.gguf": standin("parrot-chat").read_bytes()
        }
        yield running


@pytest.fixture(scope="module")
def server(folder, hub):
    args = ["--threads", "1", "--context", "512", "--allow-host", HOST, "--models", folder]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", hub.address)
        with serve(args=args) as running:
            yield running


@pytest.fixture(autouse=True)
def _start_afresh(folder, hub):
    hub.gate.clear()
    hub.downloads.clear()
    yield
    hub.gate.set()
    for file in folder.rglob("*.gguf"):
        file.unlink()


def test_a_model_is_downloaded_with_progress_used_and_deleted(visit, server, folder, hub):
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
    tab.page.reload()
    expect(bar).to_be_visible()
    again = httpx.post(f"{server.url}/page/download", json={"name": "org/parrot"})
    assert again.json()["download"]["total"] > 0  # the same one, and not a fresh one
    hub.gate.set()
    expect(models).to_contain_text(f"{name} is ready to use.")
    assert len(hub.downloads) == 1

    tab.page.go_back()
    tab.ask("Hello.")
    expect(tab.text).to_have_text(STORY)
    tab.open_status()
    tab.button(f"Delete the model {name}").click()
    expect(tab.page.get_by_role("dialog")).to_contain_text(name)
    tab.button("Delete").click()
    expect(models).to_contain_text("No models yet.")
    expect(models).not_to_contain_text("is ready to use")
    expect(tab.notices).to_be_empty()
    assert list(folder.rglob("*.gguf")) == []


def test_a_download_that_a_killed_server_lost_can_be_begun_again(visit, server, hub):
    visitor = visit(server, failures=True)
    tab = visitor.open(f"{visitor.url}/#status")
    form = tab.page.locator(".pull")
    tab.page.get_by_label("Model to download").fill("org/parrot")
    tab.button("Download").click()
    wait_until(lambda: hub.downloads)
    server.kill()
    expect(form).to_contain_text("Not known while the server is away.")
    server.start()
    expect(form).to_contain_text("The server was restarted.")
    hub.gate.set()
    tab.button("Download").click()
    expect(form).to_contain_text("parrot-Q8_0 is ready to use.")


def test_another_programs_model_has_no_delete_button(visit, server, folder):
    shutil.copy(standin("parrot-chat"), folder / "borrowed.gguf")
    listed = httpx.get(f"{server.url}/v1/models").json()
    listed["data"] = [model | {"owner": "Ollama"} for model in listed["data"]]
    visitor = visit(server)
    visitor.context.route("**/v1/models?all=true", lambda route: route.fulfill(json=listed))
    tab = visitor.open(f"{visitor.url}/#status")
    expect(tab.row("Models", "borrowed")).to_contain_text("It is Ollama's")
    expect(tab.button("Delete the model borrowed")).to_have_count(0)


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
    listed = httpx.get(f"{server.url}/v1/models?all=true").json()["data"]
    (problem,) = (model["problem"] for model in listed if model["id"] == "cut")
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
