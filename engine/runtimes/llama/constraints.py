"""Tool choices, schemas and thinking: each is enforced, or the request is refused."""

from dataclasses import replace

from keepwarm.engine.runtimes.llama.chat import Chat
from keepwarm.engine.runtimes.llama.prompts import Prompter
from keepwarm.engine.runtimes.llama.schema import grammar_of, require_enforceable
from keepwarm.engine.types.errors import InvalidRequestError
from keepwarm.engine.types.request import Request


def check(request: Request, prompter: Prompter) -> None:
    if request.json_schema is not None:
        require_enforceable(request.json_schema, "response_format")
    for tool in request.tools:
        if tool.strict:
            require_enforceable(tool.parameters, "tools")
    if request.tools and request.tool_choice != "none" and not prompter.template_caps.tools:
        raise InvalidRequestError(
            "This model's chat template has no place for tools. Use a model that was trained for "
            "them, set its `template` in the config, or leave the tools out.",
            "tools",
        )


def constrain(request: Request, chat: Chat, prompter: Prompter, now: int) -> tuple[Request, Chat]:
    """Returns the request for the sampler, and the chat for the grammar and the reply's parser."""
    if request.required_tool:
        # Only the grammar is narrowed. The prompt still lists every tool, and so stays cached.
        only = [tool for tool in request.tools if tool.name == request.required_tool]
        chat = prompter.render(replace(request, tools=only, parallel_tool_calls=False), now)
    if request.tool_choice == "required" and not chat.constrained:
        raise InvalidRequestError(
            "This model's chat template gives no way to force a tool call. Use tool_choice auto.",
            "tool_choice",
        )
    if not chat.constrained:
        request = with_schema_as_grammar(request)
    # Some templates cannot turn thinking off. There, a budget of 0 ends it as soon as it begins.
    switched_off = any(tag in chat.generation_prompt for tag in chat.thinking_ends)
    if (
        request.thinking is False
        and chat.thinking_ends
        and not switched_off
        and not request.grammar
    ):
        request = replace(request, thinking_budget=0)
    return request, chat


def with_schema_as_grammar(request: Request) -> Request:
    if request.json_schema is None:
        return request
    return replace(request, grammar=grammar_of(request.json_schema, "response_format"))
