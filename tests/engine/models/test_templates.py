"""A model of Ollama's gets the prompt that Ollama's own server gives it."""

import json

import gguf
import httpx
import pytest

from keepwarm import Message, ModelError, Request, Tool, ToolCall
from keepwarm.engine.models import go_template
from keepwarm.engine.models.describe import describe
from keepwarm.engine.models.template import chat_format
from keepwarm.engine.runtimes.llama.prompt.chat import Template
from tests import standins
from tests.engine.models.files import write_gguf
from tests.engine.models.test_stores import add_to_ollama
from tests.engine.runtimes.llama.conftest import load_vocabulary
from tests.ollama_command import ollamas_own_server
from tests.server.common import WEATHER
from tests.standins import standin

EXCHANGE = """{{ if .System }}Rules: {{ .System }}
{{ end }}{{ if .Prompt }}Q: {{ .Prompt }}
{{ end }}A: {{ .Response }}<|im_end|>
"""
WITH_TOOLS = """{{- if or .System .Tools }}<|im_start|>system
{{ .System }}{{- range .Tools }}
Tool: {{ json . }}{{ end }}<|im_end|>
{{ end }}
{{- range $i, $_ := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 -}}
{{- if eq .Role "user" "tool" }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ if .Content }}{{ .Content }}
{{- else if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}
{{- end }}{{ if not $last }}<|im_end|>
{{ end }}
{{- end }}
{{- if and (ne .Role "assistant") $last }}<|im_start|>assistant
{{ end }}
{{- end }}"""
ODDS_AND_ENDS = r"""{{/* a comment */}}{{ $rules := "" }}{{ $asked := -1 -}}
{{ range $n, $m := .Messages }}{{ if eq $m.Role "user" }}{{ $asked = $n }}{{ end }}{{ end -}}
{% raw {# "text" \n 🦊 {{ "}}\t" }}{{ `a\b` }} {{ (index .Messages 0).Role | printf "<%s>" }}
{{ range $n, $_ := .Messages }}
  {{- if eq .Role "system" }}{{ $rules = printf "%s|%s" $rules .Content }}{{ continue }}{{ end }}
  {{- with .Content }}{{ $n }}: {{ . }}{{ else }}({{ .Role }}){{ end }}
  {{- if ge $n $asked }} {{ $rules }}{{ end }}
{{ end }}
{{- range .Tools }}{{ range $name, $own := .Function.Parameters.Properties }}
{{- $name }}={{ json $own.Description }} {{ end }}{{ else }}no tools{{ end }} {{ len .Messages }}"""
TEMPLATES = {
    "exchange": EXCHANGE,
    "question": "{{ .System }} Q: {{ .Prompt }} A: ",
    "tools": WITH_TOOLS,
    "odd": ODDS_AND_ENDS,
}
PLACES = {name: {"type": "string", "description": f"Its {name}."} for name in ("land", "town")}
TOOL = Tool("weather", "Tells it.", {"type": "object", "properties": PLACES})
CALL = ToolCall("1", "weather", '{"town": "Lyon"}')
ASK, RULES = Message("user", "Weather?"), Message("system", "Be brief.")
CHATS = [
    Request(messages=[ASK]),
    Request(messages=[RULES, ASK, Message("assistant", "Fine."), ASK, Message("user", "Well?")]),
    Request(messages=[ASK, Message("assistant", "Fine."), RULES, ASK]),
]
LOOP = [ASK, Message("assistant", tool_calls=[CALL]), Message("tool", "Sunny", tool_call_id="1")]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """parrot-tools, without a chat template."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gguf.GGUFWriter, "add_chat_template", lambda *_: None)
        standins.write("parrot-tools", path := tmp_path_factory.mktemp("bare") / "bare.gguf")
    return path


@pytest.fixture(scope="module")
def ollama(bare, tmp_path_factory):
    with ollamas_own_server(tmp_path_factory.mktemp("ollama")) as ollama:
        ollama.create("bare", f"FROM {bare}\nPARAMETER num_thread 1\nPARAMETER num_ctx 1024")
        yield ollama


def ollamas_prompt(ollama, model, request):
    def as_json(message):
        calls = [{"name": c.name, "arguments": json.loads(c.arguments)} for c in message.tool_calls]
        own = {"role": message.role, "content": message.content}
        return own | {"tool_calls": [{"function": call} for call in calls]}

    body = {"model": model, "messages": list(map(as_json, request.messages))}
    functions = [{"name": t.name, "description": t.description} for t in request.tools]
    body["tools"] = [
        {"type": "function", "function": function | {"parameters": TOOL.parameters}}
        for function in functions
    ]
    body["_debug_render_only"] = True
    reply = httpx.post(f"{ollama.address}/api/chat", json=body, timeout=120, trust_env=False)
    assert reply.is_success, reply.text
    return reply.json()["_debug_info"]["rendered_template"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_renders_as_in_ollama(ollama, name):
    ollama.create(name, f'FROM bare\nTEMPLATE """{TEMPLATES[name]}"""')
    ours = Template(load_vocabulary(standin("tiny-dense")), go_template.to_jinja(TEMPLATES[name]))
    with_tools = [Request(messages=LOOP, tools=[TOOL])] * (".Tools" in TEMPLATES[name])
    for request in *CHATS, *with_tools:
        assert ours.render(request).prompt == ollamas_prompt(ollama, name, request)


def test_a_model_that_ollama_created_has_all_of_its_modelfile(ollama, start_engine):
    lines = [
        *("FROM bare", f'TEMPLATE """{WITH_TOOLS}"""', "SYSTEM You are Mario."),
        *("MESSAGE user Who?", 'MESSAGE assistant It\'s "me" 🍄', "PARAMETER stop Lyon"),
    ]
    ollama.create("mario", "\n".join(lines))
    engine = start_engine(models=[ollama.store])
    for messages in [ASK], [ASK, Message("assistant", "Fine."), ASK]:
        request = Request(model="mario", messages=messages)
        assert engine.render(request) == ollamas_prompt(ollama, "mario", request)
    reply = engine.generate(request)
    assert (reply.started.warnings, reply.finished.reason) == ([], "stop")
    assert reply.message.content.endswith('"')
    assert "Lyon" not in reply.message.content


def test_a_translated_template_calls_tools_and_keeps_the_cache(bare, start_engine, tmp_path):
    (template := tmp_path / "template").write_text(WITH_TOOLS)
    add_to_ollama(tmp_path / "store", "host/me/m/latest", model=bare, template=template)
    engine = start_engine(models=[tmp_path / "store"])
    tools = [Tool(**WEATHER)]
    first = engine.generate(Request(messages=[ASK], tools=tools, max_tokens=40))
    (call,) = first.message.tool_calls
    assert (call.name, list(first.started.warnings)) == ("get_weather", [])
    history = [ASK, first.message, Message("tool", "Sunny", tool_call_id=call.id)]
    second = engine.generate(Request(messages=history, tools=tools, max_tokens=1))
    assert second.finished.statistics.cached_tokens >= first.started.prompt_tokens


def test_a_format_that_is_only_in_ollamas_code_makes_a_model_unusable(ollama, start_engine):
    ollama.create("coded", "FROM bare\nRENDERER qwen3-coder")
    with pytest.raises(ModelError, match=r"Ollama's code \('qwen3-coder'\)"):
        start_engine(models=[ollama.store]).model("coded")


def test_a_modelfiles_stops_hold_for_special_tokens_too(start_engine, tmp_path):
    for name, stop in ("token", "</think>"), ("text", "END"):
        (params := tmp_path / "params").write_text(json.dumps({"stop": [stop]}))
        files = {"model": standin("parrot-chat"), "params": params}
        add_to_ollama(tmp_path / "store", f"registry.ollama.ai/library/{name}/latest", **files)
    engine = start_engine(models=[tmp_path / "store"])

    def said(model, **more):
        return engine.generate(Request(model=model, max_tokens=40, **more)).message.content

    assert said("token", messages=[ASK]) == ""
    assert said("text", prompt="Well?").endswith("ran. ok ")
    assert said("text", messages=[ASK], stop=["told"]).endswith("END of the story ")


@pytest.mark.parametrize(
    ("template", "is_used"),
    [
        (EXCHANGE, True),
        (WITH_TOOLS, False),
        ("{{ .Prompt }}", False),
        ("<|im_start|>user\n{{ .Prompt }}<|im_end|>\n<|im_start|>assistant\n", False),
        ("Q: {{ shout .Prompt }}", False),
    ],
)
def test_the_files_own_template_stays_unless_ollamas_is_another_format(
    start_engine, tmp_path, template, is_used
):
    (file := tmp_path / "template").write_text(template)
    own = {"tokenizer.chat_template": "<|im_start|>user assistant<|im_end|> {{ tools }}"}
    model = write_gguf(tmp_path / "m.gguf", general=own)
    add_to_ollama(tmp_path / "store", "host/me/m/latest", model=model, template=file)
    engine = start_engine(models=[tmp_path / "store"])
    assert (engine.chat_template("host/me/m") == template) == is_used


def test_a_file_without_a_template_says_so(bare, start_engine, tmp_path):
    reply = start_engine(bare).generate(Request(messages=[ASK], max_tokens=1))
    assert "no chat template, so it gets the ChatML format" in reply.started.warnings[0]

    tokens = {"tokenizer.ggml.tokens": ["a", "<start_of_turn>"]}
    guessed = chat_format(describe((write_gguf(tmp_path / "m.gguf", general=tokens),)), None)
    assert "Gemma" in guessed.warnings[0]
    prompt = Template(load_vocabulary(bare), guessed.template).render(CHATS[0]).prompt
    assert prompt == "<start_of_turn>user\nWeather?<end_of_turn>\n<start_of_turn>model\n"


@pytest.mark.parametrize(
    "source",
    [
        *("{{ if .A }}", "{{ end }}", "{{ .A", "{{ $b }}", "{{ (.A }}", '{{ define "a" }}'),
        *("{{" * 30000, "{{" + "(" * 30000 + "}}", " " * 70000),
    ],
    ids=range(9),
)
def test_a_faulty_template_is_refused(source):
    with pytest.raises(go_template.TemplateError):
        go_template.to_jinja(source)
