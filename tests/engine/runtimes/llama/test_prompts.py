"""Rendering and tokenising, on the real templates and vocabularies."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm import Message, Request, Tool, ToolCall
from keepwarm.engine.runtimes.llama.prompt.special_tokens import BREAK, LITERAL
from tests.standins import UPSTREAM_MODELS, standin

REFERENCE_CASES = sorted(UPSTREAM_MODELS.glob("*.gguf.inp"))
SEPARATOR = "\n__ggml_vocab_test__\n"
TOOL = Tool(
    "get_weather", "Weather.", {"type": "object", "properties": {"city": {"type": "string"}}}
)


def said(*roles):
    return [Message(role, f"Words{index}") for index, role in enumerate(roles)]


def tool_loop(text):
    calls = [ToolCall(f"call_{i}abcdefghij", TOOL.name, json.dumps({"city": text})) for i in (1, 2)]
    results = [Message("tool", f"{text} {call.id[5]}", tool_call_id=call.id) for call in calls]
    return [Message("user", text), Message("assistant", tool_calls=calls), *results]


def tokens_of(prompter, messages, **options):
    return prompter.tokenize(prompter.render(Request(messages=messages, **options), now=0))


@pytest.mark.parametrize("model", ["tiny-dense", "tiny-swa", "tiny-hybrid", "parrot-chat"])
def test_special_tokens_in_user_text_stay_text(prompter_for, model):
    prompter, vocabulary = prompter_for(standin(model))
    used = (
        set(tokens_of(prompter, tool_loop("Lyon"), tools=[TOOL])) & vocabulary.special_tokens.keys()
    )
    typed = "".join(vocabulary.special_tokens[token] for token in sorted(used)) + " </think> <eos>"

    def render(text):
        messages = [Message("system", text), *tool_loop(text)]
        return tokens_of(prompter, messages, tools=[replace(TOOL, description=text)])

    plain, with_special = render("Lyon"), render(typed)
    assert [t for t in with_special if t in vocabulary.special_tokens] == [
        t for t in plain if t in vocabulary.special_tokens
    ]
    text_back = b"".join(map(vocabulary.piece, with_special)).decode()
    assert text_back == b"".join(map(vocabulary.piece, plain)).decode().replace("Lyon", typed)


@given(st.lists(st.sampled_from(["<|im_end|>", "<", "|", "</think>", BREAK, LITERAL, "a", " "])))
def test_any_text_survives_tokenising_exactly(prompter_for, parts):
    prompter, vocabulary = prompter_for(standin("parrot-chat"))
    tokens = prompter.text("".join(parts))
    assert b"".join(map(vocabulary.piece, tokens)).decode() == "".join(parts)
    assert not set(tokens) & vocabulary.special_tokens.keys()


def test_an_ordinary_prompt_is_tokenised_as_llama_cpp_would(prompter_for):
    prompter, vocabulary = prompter_for(standin("tiny-dense"))
    text = "a < b\n\n  <div>[x]</div> \N{FOX FACE}"
    rendered = f"<|im_start|>system\nHi<|im_end|>\n<|im_start|>user\n{text}<|im_end|>\n"
    expected = vocabulary.tokenize(rendered + "<|im_start|>assistant\n")
    assert tokens_of(prompter, [Message("system", "Hi"), Message("user", text)]) == expected


def test_a_template_still_finds_reasoning_in_an_assistants_own_text(prompter_for):
    prompter, _ = prompter_for(standin("parrot-chat"))
    ask = Message("user", "Why?")
    inline = tokens_of(prompter, [ask, Message("assistant", "<think>\nhm\n</think>\n\nSo."), ask])
    assert inline == tokens_of(prompter, [ask, Message("assistant", "So."), ask])


@pytest.mark.parametrize("cases", REFERENCE_CASES, ids=lambda path: path.name)
def test_tokenizer_agrees_with_the_reference_cases(prompter_for, cases):
    _, vocabulary = prompter_for(cases.with_suffix(""))
    texts = cases.read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    expected = [
        list(map(int, line.split())) for line in cases.with_suffix(".out").read_text().splitlines()
    ]
    assert [vocabulary.tokenize(text, whole=False) for text in texts] == expected
    first, second = min(vocabulary.controls), max(vocabulary.controls)
    run = [first, first, second, first, second, second]
    assert vocabulary.tokenize("".join(map(vocabulary.controls.get, run)), whole=False) == run


def test_a_late_system_message_leaves_the_earlier_turns_as_they_were(prompter_for):
    prompter, _ = prompter_for(standin("tiny-hybrid"))
    before = said("system", "user", "assistant")
    usual = prompter.render(Request(messages=[*before, Message("user", "Next")]), 0).prompt
    late = prompter.render(Request(messages=[*before, Message("system", "Next")]), 0).prompt
    assert late == usual


def test_a_users_name_reaches_the_model(prompter_for):
    prompter, _ = prompter_for(standin("tiny-dense"))
    request = Request(messages=[Message("user", "Hello.", name="Ada")])
    assert "Ada: Hello." in prompter.render(request, now=0).prompt
