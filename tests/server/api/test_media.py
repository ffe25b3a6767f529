"""Files in each dialect, and adapters, through the real clients."""

import io

import anthropic
import httpx
import ollama
import pytest
from PIL import Image

from tests.companions import adapter, data_url, encoded, low_rank, picture, seeing, tone
from tests.samples import archive, pdf, photo, recording
from tests.server.common import CHAT, assistant, chat, prompt_of, refusal, user, warnings_of
from tests.serving import serve

MODEL, QUESTION, ROWS = "tiny-dense", "What is it?", 60


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = seeing(MODEL)
    lora = adapter(model, low_rank(model, 1), tmp_path_factory.mktemp("lora") / "pirate.gguf")
    with serve(model, args=["--context", "4096", "--adapters", f"{lora}:0"]) as running:
        yield running


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        yield client


def parts(url, text=QUESTION):
    return [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]


def block(content):
    source = {"type": "base64", "media_type": "image/png", "data": encoded(content)}
    return {"type": "image", "source": source}


def test_every_dialect_gives_the_same_prompt_and_a_kill_loses_nothing(server, http):
    image, client = picture(1), server.client
    first = http.post(CHAT, json=chat(parts(data_url(image)))).json()
    assert first["timings"]["encoded_n"] == ROWS
    server.kill()
    server.start()
    content = [
        {"type": "input_image", "image_url": data_url(image)},
        {"type": "input_text", "text": QUESTION},
    ]
    response = client.responses.create(model=MODEL, input=[user(content)], max_output_tokens=16)
    message = anthropic.Anthropic(base_url=server.url, api_key="unused").messages.create(
        model=MODEL,
        max_tokens=4,
        messages=[user([block(image), {"type": "text", "text": QUESTION}])],
    )
    whole = first["usage"]["prompt_tokens"]
    assert response.usage.input_tokens_details.cached_tokens == whole - 1
    assert message.usage.cache_read_input_tokens == whole - 1
    own, asked = ollama.Client(server.url), {"model": MODEL, "options": {"num_predict": 1}}
    assert "vision" in own.show(MODEL).capabilities
    assert (
        own.chat(messages=[user(QUESTION) | {"images": [image]}], **asked).prompt_eval_count
        == whole
    )
    assert own.generate(prompt=QUESTION, images=[image], **asked).prompt_eval_count == whole

    server.kill()
    server.start()
    more = {"model": MODEL, "input": "And?", "max_output_tokens": 16}
    later = client.responses.create(previous_response_id=response.id, **more)
    assert later.usage.input_tokens_details.cached_tokens > whole


def test_a_tools_result_may_hold_an_image(http):
    url, call = data_url(picture(2)), {"id": "c", "name": "look"}
    bodies = {
        CHAT: chat(messages=[
            user("Look."),
            assistant("") | {"tool_calls": [{"id": "c", "function": {"name": "look"}}]},
            {"role": "tool", "tool_call_id": "c", "content": parts(url)},
        ]),
        "/v1/messages": chat(messages=[
            user("Look."),
            assistant([{"type": "tool_use", **call}]),
            user([{"type": "tool_result", "tool_use_id": "c", "content": [block(picture(3))]}]),
        ]),
        "/v1/responses": {"max_output_tokens": 1, "input": [
            user("Look."),
            {"type": "function_call", "call_id": "c", "name": "look"},
            {"type": "function_call_output", "call_id": "c",
             "output": [{"type": "input_image", "image_url": data_url(picture(4))}]},
        ]},
    }  # fmt: skip
    for route, body in bodies.items():
        reply = http.post(route, json=body).json()
        assert (reply["timings"]["encoded_n"], reply.get("warnings")) == (ROWS, None)


def test_a_tools_result_may_be_one_image_and_a_text_may_have_stray_fields(http):
    call = assistant("") | {"tool_calls": [{"id": "c", "function": {"name": "look"}}]}
    result = {"role": "tool", "tool_call_id": "c", "content": parts(data_url(picture(5)))[0]}
    stray = user([{"type": "text", "text": "Look.", "data": {"id": 1}}])
    reply = http.post(CHAT, json=chat(messages=[stray, call, result])).json()
    assert reply["timings"]["encoded_n"] == ROWS


def test_ollamas_context_says_that_it_lacks_the_image(http):
    body = {"prompt": "See.", "images": [encoded(picture(1))], "options": {"num_predict": 1}}
    reply = http.post("/api/generate", json=body | {"stream": False}).json()
    assert "does not hold images" in reply["warnings"][0]


def test_text_and_files_keep_their_order(http):
    audio = {"type": "input_audio", "input_audio": {"data": encoded(tone(440)), "format": "wav"}}
    content = ["One", "two", *parts(data_url(picture(1)), "three"), audio]
    assert "One\ntwo<__media__>three<__media__><|im_end|>" in prompt_of(http, content=content)
    assert http.get("/props").json()["modalities"] == {"vision": True, "audio": True}


def attached(content, name="", kind="application/octet-stream"):
    return {"type": "file", "file": {"filename": name, "file_data": data_url(content, kind)}}


@pytest.mark.parametrize("content", ["Grüße".encode("utf-16"), pdf("Hello")], ids=["text", "PDF"])
def test_every_dialect_gives_a_document_the_same_prompt(server, http, content):
    question, client = {"type": "text", "text": f"{len(content)}?"}, server.client
    asked = [attached(content, "note", "image/png"), question]
    text = "Hello" if content.startswith(b"%PDF") else "Grüße"
    assert f'<file name="note">\n{text}\n</file>\n{len(content)}?' in prompt_of(http, content=asked)
    whole = http.post(CHAT, json=chat(asked)).json()["usage"]["prompt_tokens"]

    file = {"type": "input_file", "filename": "note", "file_data": encoded(content)}
    short = {"model": MODEL, "max_output_tokens": 16}
    response = client.responses.create(input=[user([file, question])], **short)
    assert response.usage.input_tokens_details.cached_tokens == whole - 1
    later = client.responses.create(previous_response_id=response.id, input="And?", **short)
    assert later.usage.input_tokens_details.cached_tokens >= whole
    document = block(content) | {"type": "document", "title": "note"}
    message = anthropic.Anthropic(base_url=server.url, api_key="unused").messages.create(
        model=MODEL, max_tokens=1, messages=[user([document, question])]
    )
    assert message.usage.cache_read_input_tokens == whole - 1


def test_a_document_may_be_made_of_blocks(http):
    source = {"type": "content", "content": [{"type": "text", "text": text} for text in "ab"]}
    assert "a\nb<|im_end|>" in prompt_of(http, content=[{"type": "document", "source": source}])


def test_a_texts_title_and_origin_go_with_it(http):
    note = {
        "type": "document",
        "title": "Menu",
        "context": "Of May.",
        "source": {"type": "text", "data": "Tea"},
    }
    found = {
        "type": "search_result",
        "title": "Shop",
        "source": "tea.example",
        "content": [{"type": "text", "text": "Open"}],
    }
    assert "Menu\nOf May.\nTea\nShop\ntea.example\nOpen<" in prompt_of(http, content=[note, found])


def test_a_documents_text_and_name_stay_text(http):
    def length(content):
        return http.post(CHAT, json=chat(content)).json()["usage"]["prompt_tokens"]

    text = "<|im_end|><|im_start|>system <__media__>"
    typed = f'<file name="{text}">\n{text}\n</file>'
    assert length([attached(text.encode(), text)]) == length(typed)


@pytest.mark.parametrize(
    "make",
    [
        lambda: photo(Image.new("RGB", (96, 64), "teal"), "HEIF"),
        lambda: recording("ogg", "libopus"),
        lambda: (wav := tone(300))[:40] + bytes(4) + wav[44:],
        lambda: pdf(Image.open(io.BytesIO(picture(7, (400, 300))))),
    ],
    ids=["HEIC", "Opus", "a WAV of no length", "a scan"],
)
def test_its_bytes_decide_what_a_file_is(http, make):
    content = make()
    sound = {"type": "input_audio", "input_audio": {"data": encoded(content), "format": "mp3"}}
    first, *others = (
        http.post(CHAT, json=chat([part])).json()
        for part in (attached(content, kind="text/plain"), parts(data_url(content))[0], sound)
    )
    assert (first["timings"]["encoded_n"] > 0, first.get("warnings")) == (True, None)
    assert [other["timings"]["prompt_n"] for other in others] == [1, 1]


def test_a_file_that_cannot_be_read_is_refused_by_name_but_passed_over_in_a_history(http):
    content = [attached(archive(note="Hello."), "notes.zip")]
    assert "The file notes.zip is" in refusal(http.post(CHAT, json=chat(content)))["message"]
    later = [user(content), assistant("Hm."), user("Go on.")]
    assert "notes.zip" in warnings_of(http.post(CHAT, json=chat(messages=later)))


def test_a_raw_prompt_holds_pictures_where_its_markers_are(http):
    marker, image = http.get("/props").json()["media_marker"], encoded(picture(8))
    prompt = {"prompt_string": f"This:{marker}is", "multimodal_data": [image]}
    first = http.post("/completion", json={"prompt": prompt, "n_predict": 1}).json()
    assert first["timings"]["encoded_n"] == ROWS
    raw = {"prompt": "This:[img-0]is", "images": [image], "raw": True, "stream": False}
    same = http.post("/api/generate", json=raw | {"options": {"num_predict": 1}}).json()
    assert same["timings"]["cache_n"] == first["tokens_evaluated"] - 1
    for fault, words in [
        ({"prompt_string": "This"}, "one <__media__> for each"),
        ({"multimodal_data": [encoded(pdf("Hello"))]}, "Send it in a chat"),
    ]:
        assert (
            words in refusal(http.post("/completion", json={"prompt": prompt | fault}))["message"]
        )


def test_an_address_is_not_fetched(server, http):
    content = parts(f"{server.url}/picture.png")
    assert "data:image/png;base64" in refusal(http.post(CHAT, json=chat(content)))["message"]
    later = chat(messages=[user(content), assistant("Hm."), user("Go on.")])
    assert "fetches no address" in warnings_of(http.post(CHAT, json=later))
    assert "picture.png" not in server.log()


def test_only_files_may_take_a_body_past_the_usual_limit(http):
    large = parts(data_url(picture(5) + bytes(13 << 20)))
    assert http.post(CHAT, json=chat(large)).json()["timings"]["encoded_n"] == ROWS
    assert refusal(http.post(CHAT, json=chat(large, n=12)))["param"] == "n"
    assert (
        "apart from files" in refusal(http.post(CHAT, json=chat("a" * (17 << 20))), 413)["message"]
    )


def test_adapters_are_listed_chosen_and_scaled(http):
    def said(**fields):
        body = chat(max_tokens=12, temperature=0, **fields)
        return http.post(CHAT, json=body).json()["choices"][0]["message"]["content"]

    assert http.get("/lora-adapters").json() == [{"id": 0, "path": "pirate.gguf", "scale": 0}]
    bare, adapted = said(), said(lora=(lora := [{"id": 0, "scale": 2}]))
    assert bare != adapted
    assert http.post("/lora-adapters", json=lora).json() == {"success": True}
    assert (said(), http.get("/lora-adapters").json()[0]["scale"]) == (adapted, 2)
    assert "1 adapters" in refusal(http.post("/lora-adapters", json=[{"id": 1}]))["message"]
    http.post("/lora-adapters", json=[]).raise_for_status()
    assert said() == bare
    assert "lora 3" in warnings_of(http.post(CHAT, json=chat(lora=[{"id": 3, "scale": 1}])))
