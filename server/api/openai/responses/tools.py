"""The Responses API's kinds of tool, each offered to the model as a plain function."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from keepwarm.engine import Tool
from keepwarm.server.api.common.tools import Function, Mode, ToolChoice
from keepwarm.server.api.common.wire import Name, ToolName, Tools, Wire
from keepwarm.server.http import limits
from keepwarm.server.http.errors import invalid

CUSTOM_INPUT = "input"
CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string"}},
    "required": [CUSTOM_INPUT],
}


class FunctionTool(Function):
    type: Literal["function"]


class CustomFormat(Wire):
    type: Literal["text", "grammar"]
    syntax: Name | None = None
    definition: Annotated[str, Field(max_length=limits.SCHEMA_CHARACTERS)] | None = None


class CustomTool(Wire):
    """Takes free text, which the model writes as a function's one argument."""

    type: Literal["custom"]
    name: ToolName
    description: str = ""
    format: CustomFormat | None = None

    def to_tool(self) -> Tool:
        description = self.description
        if self.format and self.format.definition:
            description += f"\nThe input follows this {self.format.syntax} grammar:\n"
            description += self.format.definition
        return Tool(self.name, description, CUSTOM_PARAMETERS)


class Namespace(Wire):
    type: Literal["namespace"]
    name: ToolName
    description: str = ""
    tools: Tools[Annotated[FunctionTool | CustomTool, Field(discriminator="type")]]


class HostedTool(Wire):
    """One that OpenAI runs, or defines, on its side."""

    type: Name


def _kind(tool: Any) -> str:
    kind = tool.get("type") if isinstance(tool, dict) else getattr(tool, "type", None)
    return str(kind) if kind in ("function", "custom", "namespace") else "hosted"


AnyTool = Annotated[
    Annotated[FunctionTool, Tag("function")]
    | Annotated[CustomTool, Tag("custom")]
    | Annotated[Namespace, Tag("namespace")]
    | Annotated[HostedTool, Tag("hosted")],
    Discriminator(_kind),
]


class NamedTool(Wire):
    type: Literal["function", "custom"]
    name: ToolName
    namespace: Name | None = None


class AllowedToolList(Wire):
    type: Literal["allowed_tools"]
    mode: Mode = "auto"
    tools: Tools[NamedTool]


def to_choice(choice: Mode | NamedTool | AllowedToolList) -> ToolChoice:
    if isinstance(choice, str):
        return ToolChoice(choice)
    mode, tools = (
        (choice.mode, choice.tools) if isinstance(choice, AllowedToolList) else (None, [choice])
    )
    return ToolChoice(mode or "required", [flat_name(t.namespace, t.name) for t in tools])


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


class Toolbox:
    """A request's tools as the model sees them, and the way back from the name that it calls."""

    def __init__(self, tools: Sequence[AnyTool]) -> None:
        self.kept = [tool for tool in tools if not isinstance(tool, HostedTool)]
        self.left_out = [tool.type for tool in tools if isinstance(tool, HostedTool)]
        self.functions: list[Tool] = []
        self._origins: dict[str, NamedTool] = {}
        for tool in self.kept:
            if isinstance(tool, Namespace):
                self._add(tool.tools, tool.name, tool.description)
            else:
                self._add([tool])

    def origin(self, called: str) -> NamedTool:
        return self._origins.get(called) or NamedTool.model_construct(type="function", name=called)

    def _add(
        self,
        tools: Iterable[FunctionTool | CustomTool],
        namespace: str | None = None,
        preface: str = "",
    ) -> None:
        for tool in tools:
            if len(self.functions) == limits.TOOLS:
                raise invalid("tools", f"there are more than {limits.TOOLS}, in all namespaces")
            function, name = tool.to_tool(), flat_name(namespace, tool.name)
            description = f"{preface}\n{function.description}" if preface else function.description
            preface = ""  # the namespace's description is read once, with its first tool
            self.functions.append(Tool(name, description, function.parameters))
            self._origins[name] = NamedTool(type=tool.type, name=tool.name, namespace=namespace)
