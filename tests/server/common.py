"""What the stand-in models say, and the requests that several tests make."""

import json

from keepwarm.server.routes import MODULES, router_of

CONTEXT = 4096
KEY = "open-sesame"
ORIGIN = "https://chat.example"
CHAT = "/v1/chat/completions"

THOUGHT = "The user wants an answer."
STORY = "A fox \N{FOX FACE} ran. ok END of the story told."
LYON, OSLO = {"city": "Lyon", "days": 2}, {"city": "Oslo", "days": 3}

FORECAST = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}
WEATHER = {"name": "get_weather", "description": "The forecast.", "parameters": FORECAST}
# Its only call is known beforehand, whatever the model would rather say.
ALARM = {
    "name": "ring_alarm",
    "parameters": {"type": "object", "properties": {"loud": {"const": True}}, "required": ["loud"]},
}
ONE_VALUE = {
    "type": "object",
    "properties": {"answer": {"$ref": "#/$defs/answer"}},
    "required": ["answer"],
    "additionalProperties": False,
    "$defs": {"answer": {"enum": ["forty-two"]}},
}
TOO_LONG = "river " * (CONTEXT + 100)
NO_END = {"151643": -100, "151645": -100}  # Qwen's end-of-text and end-of-turn tokens


def routers():
    return list(map(router_of, MODULES))


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def chat(content="Hello", model="tiny-dense", **fields):
    return {"model": model, "messages": [user(content)], "max_tokens": 4, **fields}


def endless(content="Go on", **fields):
    return chat(content, max_tokens=None, logit_bias=NO_END, **fields)


def long_history(turns=40):
    """Well over the context, in turns that each fit."""
    pairs = ([user(f"Part {n}. " + "stone " * 120), assistant("Noted.")] for n in range(turns))
    return [*(message for pair in pairs for message in pair), user("And now?")]


def frames(response):
    """The data of a server-sent event stream, as it comes."""
    for line in response.iter_lines():
        if line.startswith("data: ") and line != "data: [DONE]":
            yield json.loads(line.removeprefix("data: "))


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def warnings_of(response):
    assert response.status_code == 200, response.text
    return " ".join(response.json()["warnings"])


def prompt_of(http, **fields):
    return http.post("/apply-template", json=chat(**fields)).raise_for_status().json()["prompt"]


def assert_same_prompt(http, *histories, **fields):
    """A history can be cached up to its last token only by one that rendered the same."""
    bodies = [chat(messages=history, max_tokens=1, **fields) for history in histories]
    first, *others = [http.post(CHAT, json=b).raise_for_status().json()["usage"] for b in bodies]
    for usage in others:
        assert usage["prompt_tokens"] == first["prompt_tokens"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == first["prompt_tokens"] - 1
