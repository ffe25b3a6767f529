"""Which tools a request offers, and which of them the reply may or must call."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field

from keepwarm.engine import Request, Tool, ToolCall
from keepwarm.server.api.common.wire import Name, Wire
from keepwarm.server.http import jsontext, limits
from keepwarm.server.http.errors import invalid
from keepwarm.server.http.warnings import warn

Mode = Literal["auto", "none", "required"]

NO_PARAMETERS = {"type": "object", "properties": {}}


def parameters_of(tool: str, schema: object) -> jsontext.Json:
    """One odd tool never fails a request."""
    with suppress(ValueError):
        schema = jsontext.parse(schema) if isinstance(schema, str) else schema
    if not schema or schema is True:
        return {}
    if isinstance(schema, dict) and len(jsontext.dump(schema)) <= limits.SCHEMA_CHARACTERS:
        return schema
    size = f"at most {limits.SCHEMA_CHARACTERS} characters"
    warn(f"The parameters of the tool {tool!r} are not a schema of {size}, so it takes any.")
    return {"type": "object"}


class Function(Wire):
    name: Name
    description: str = ""
    parameters: object = Field(default_factory=dict)
    strict: bool = False  # every schema is enforced anyway

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, parameters_of(self.name, self.parameters))


@dataclass(frozen=True)
class ToolChoice:
    mode: Mode = "auto"
    among: Sequence[str] | None = None  # None: any tool


def with_tools(
    request: Request, tools: Sequence[Tool], choice: ToolChoice, parallel: bool
) -> Request:
    if not all(tool.name for tool in tools):
        warn("A tool without a name is left out.")
    tools = [tool for tool in tools if tool.name]
    names = Counter(tool.name for tool in tools)
    warn(*(f"Of the tools named {n!r}, only the last is kept." for n in names if names[n] > 1))
    tools = list({tool.name: tool for tool in tools}.values())
    if unknown := [name for name in choice.among or () if name not in names]:
        raise invalid("tool_choice", f"{unknown[0]!r} is not one of the request's tools")

    required = None
    if choice.among is not None:
        if choice.mode == "required" and len(choice.among) == 1:
            required = choice.among[0]  # the others stay in the prompt, which keeps it cached
        else:
            tools = [tool for tool in tools if tool.name in choice.among]
    if choice.mode == "required" and not tools:
        warn("A tool call is required, but there is no tool to call, so the model just answers.")
        choice = ToolChoice()
    return replace(
        request,
        tools=[replace(tool, parameters=tool.parameters or NO_PARAMETERS) for tool in tools],
        tool_choice=choice.mode,
        required_tool=required,
        parallel_tool_calls=parallel,
    )


def call_of(call_id: str, name: str, arguments: object) -> ToolCall:
    """A history may have the arguments as JSON text, or as its value."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call_id, name, text)


def parse_arguments(text: str) -> jsontext.Json:
    """Empty for a call that the token limit cut short."""
    try:
        arguments = jsontext.parse(text)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}
