"""Downloading and deleting models, and those that are damaged or gone."""

import shutil
import threading
from contextlib import suppress

import httpx
import pytest
from playwright.sync_api import expect

from keepwarm.engine.models.downloads import Downloads
from keepwarm.engine.types.units import format_size
from tests.companions import seeing
from tests.engine.models.mock_hub import MockHub
from tests.server.common import STORY
from tests.server.web.records import open_stored, record, turns
from tests.server.web.tab import DESKTOP, HOST
from tests.serving import serve, wait_until
from tests.standins import standin


class GatedHub(MockHub):
    """It sends half of a model, and the rest once `gate` is set."""

    gate = threading.Event()

    def send_file(self, http):
        if "mmproj" in http.path or self.gate.is_set():
            return super().send_file(http)
        self.downloads.append(http.path)
        content = standin("parrot-chat").read_bytes()
        http.send_response(200)
        http.send_header("Content-Length", len(content))
        http.end_headers()
        http.wfile.write(content[: len(content) // 2])
        self.gate.wait(30)
        with suppress(OSError):  # it was cancelled
            http.wfile.write(content[len(content) // 2 :])
        return None


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def hub():
    with GatedHub().running() as running:
        model = standin("parrot-chat").read_bytes()
        running.repositories["org/parrot"] = {"parrot-Q8_0.gguf": model}
        running.repositories["org/vast"] = {"vast-Q8_0.gguf": model, "mmproj-vast.gguf": b"eyes"}
        yield running


@pytest.fixture(scope="module")
def server(folder, hub):
    args = ["--threads", "1", "--context", "16384", "--allow-host", HOST, "--models", folder]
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


def download(tab, name):
    tab.page.get_by_label("Model to download").fill(name)
    tab.button("Download").click()
    dialog = tab.page.get_by_role("dialog", name="Download this model?")
    expect(dialog).to_contain_text(f"B) from {name}")
    tab.button("Download", dialog).click()
    return tab.page.get_by_role("progressbar", name=f"Downloading {name}: ")


def files_in(folder):
    return sorted(file.name for file in folder.rglob("*") if file.is_file())


def test_a_model_is_downloaded_with_progress_used_and_deleted(visit, server, folder, hub):
    tab = visit(server, failures=True).open()
    tab.button("Get a model").click()
    models, name = tab.page.get_by_role("region", name="Models"), "parrot-Q8_0"
    field = tab.page.get_by_label("Model to download")
    field.fill("org/absent")
    tab.button("Download").click()
    expect(models).to_contain_text("org/absent cannot be downloaded.")
    bar = download(tab, "org/parrot")
    expect(bar).to_be_visible()
    assert 0 <= bar.evaluate("(bar) => bar.position") <= 0.5
    tab.page.reload()
    expect(bar).to_be_visible()
    field.fill("org/parrot")
    tab.button("Download").click()
    expect(models).to_contain_text("org/parrot is being downloaded.")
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


def test_a_download_repairs_a_model_whose_weights_have_changed(visit, server, folder, hub):
    hub.gate.set()
    visitor = visit(server)
    tab = visitor.open(f"{visitor.url}/#status")
    download(tab, "org/parrot")
    expect(tab.page.get_by_role("region", name="Models")).to_contain_text("is ready to use.")
    (file,) = folder.rglob("*.gguf")
    sound = file.read_bytes()
    file.write_bytes(sound[:-4] + b"junk")
    download(tab, "org/parrot")
    wait_until(lambda: [each.read_bytes() for each in folder.rglob("*.gguf")] == [sound])


def test_a_download_asks_first_runs_beside_another_and_can_be_cancelled(visit, server, folder, hub):
    visitor = visit(server)
    tab = visitor.open(f"{visitor.url}/#status")
    tab.page.get_by_label("Model to download").fill("org/vast")
    tab.button("Download").click()
    size = format_size(standin("parrot-chat").stat().st_size)
    expect(tab.page.get_by_role("dialog")).to_contain_text(f"vast-Q8_0 ({size})")
    tab.button("Cancel").click()
    assert hub.downloads == []

    vast, parrot = download(tab, "org/vast"), download(tab, "org/parrot")
    wait_until(lambda: len([name for name in files_in(folder) if "Q8_0.gguf.part" in name]) == 2)
    tab.button("Cancel the download of org/vast").click()
    expect(vast).to_have_count(0)
    expect(parrot).to_be_visible()
    hub.gate.set()
    expect(tab.page.locator(".downloads")).to_have_text("parrot-Q8_0 is ready to use.")
    assert [name for name in files_in(folder) if "vast" in name] == []


def test_what_a_killed_server_left_is_shown_to_resume_or_discard(visit, server, folder, hub):
    visitor = visit(server, failures=True)
    tab = visitor.open(f"{visitor.url}/#status")
    form = tab.page.locator(".pull")
    for name in "org/parrot", "org/vast":
        download(tab, name)
    wait_until(lambda: sum(p.stat().st_size > 0 for p in folder.rglob(".*Q8_0.gguf.part")) == 2)
    server.kill()
    expect(form).to_contain_text("Not known while the server is away.")
    server.start()
    tab.page.reload()
    expect(form).to_contain_text("The download of org/vast:vast-Q8_0 stopped after")
    hub.gate.set()
    tab.button("Discard the download of org/vast:vast-Q8_0").click()
    tab.button("Resume the download of org/parrot:parrot-Q8_0").click()
    tab.button("Download", tab.page.get_by_role("dialog")).click()
    expect(form.locator(".downloads")).to_have_text("parrot-Q8_0 is ready to use.")
    assert hub.downloads[-1][1].startswith("bytes=")
    assert [name for name in files_in(folder) if "vast" in name] == []


def test_an_empty_field_leads_to_the_models_that_fit(visit, server):
    visitor = visit(server, failures=True)
    tab = visitor.open(f"{visitor.url}/#status")
    first = tab.page.get_by_role("group", name="Models that fit").get_by_role("button").first
    expect(first).to_have_text("qwen3.5:0.8b")
    tab.button("Download").click()
    expect(first).to_be_focused()
    first.click()
    expect(tab.page.locator(".pull")).to_contain_text("The hub refused lmstudio-community/Qwen3.5")
    assert Downloads([], lambda: 2 << 30).suggested()[-1] == "qwen3.5:2b"


def test_a_model_that_is_answering_is_stopped_if_the_user_says_so(visit, server, folder):
    for file in seeing("tiny-dense").parent.glob("*.gguf"):
        shutil.copy(file, folder)
    names = [file.name for file in folder.glob("*.gguf")]
    assert len(names) == 2
    tab = visit(server, DESKTOP).open()
    dialog = tab.page.get_by_role("dialog")
    tab.send("Endless.")
    tab.wait_for_words()
    tab.open_status()
    tab.button("Unload tiny-dense").click()
    expect(dialog).to_contain_text("It is writing a reply")
    tab.button("Stop and unload").click()
    expect(tab.button("Load tiny-dense")).to_be_visible()
    tab.page.go_back()
    so_far = tab.words()
    tab.press("Continue")
    tab.wait_for_words(len(so_far) + 5)

    tab.open_status()
    tab.button("Delete the model tiny-dense").click()
    for name in names:
        expect(dialog).to_contain_text(name)
    tab.button("Stop and delete").click()
    wait_until(lambda: not list(folder.glob("*.gguf")))
    expect(tab.notices).to_be_empty()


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
