"""What a chat template can render. We learn each by rendering a sample, when it is first needed.

Catching errors would not do: templates drop messages silently as often as they raise.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import xxhash

from keepwarm.engine.types.request import Message, ToolCall

Render = Callable[[Sequence[Message]], str | None]  # None if the template raises

PROBE_NAME = "probe_tool"


class TemplateCaps:
    def __init__(self, render: Render) -> None:
        self._render = render

    @cached_property
    def system(self) -> bool:
        after_a_call = not self.calls or self._keeps("system user call result")
        return self._keeps("system user assistant user", ordered=False) and after_a_call

    @cached_property
    def developer(self) -> bool:
        return self._keeps("developer user", ordered=False)

    @cached_property
    def late_system(self) -> bool:
        return all(
            map(self._keeps, ["system user assistant system user", "user system user system"])
        ) and (not self.calls or self._keeps("user call result system assistant user"))

    @cached_property
    def two_systems(self) -> bool:
        return self._keeps("system system user")

    @cached_property
    def lone_system(self) -> bool:
        return self._keeps("system")

    @cached_property
    def repeated_roles(self) -> bool:
        return self._keeps("user user assistant assistant user")

    @cached_property
    def assistant_first(self) -> bool:
        return self._keeps("assistant user")

    @cached_property
    def no_user(self) -> bool:
        return self._keeps("system assistant")

    @cached_property
    def call_first(self) -> bool:
        return self._keeps("system call result")

    @cached_property
    def user_after_result(self) -> bool:
        return self._keeps("user call result user assistant user")

    @cached_property
    def any_call_id(self) -> bool:
        return self._keeps("user call result", rename=str)

    @cached_property
    def calls(self) -> bool:
        return self._keeps("user call result call result assistant user")

    @cached_property
    def parallel_calls(self) -> bool:
        return self._keeps("user calls result result assistant user")

    @cached_property
    def text_with_calls(self) -> bool:
        return self._keeps("user text+call result assistant user")

    @cached_property
    def names(self) -> bool:
        return PROBE_NAME in (self._render([Message("user", "Hi", name=PROBE_NAME)]) or "")

    def _keeps(
        self, turns: str, *, ordered: bool = True, rename: Callable[[str], str] | None = None
    ) -> bool:
        """Whether the prompt has each of those turns."""
        messages: list[Message] = []
        texts: list[str] = []
        unanswered: list[ToolCall] = []

        def mark() -> str:
            texts.append(f"Probe{len(texts)}x")
            return texts[-1]

        for turn in turns.split():
            if turn == "result":
                call = unanswered.pop(0)
                messages.append(Message("tool", mark(), tool_call_id=call.id, name=call.name))
            elif "call" in turn:
                text = mark() if "text" in turn else ""
                for _ in range(1 + turn.endswith("s")):
                    id_ = (rename or short_id)(f"call_0123456789abcdef{len(texts)}")
                    unanswered.append(ToolCall(id_, PROBE_NAME, f'{{"topic": "{mark()}"}}'))
                messages.append(Message("assistant", text, tool_calls=list(unanswered)))
            else:
                messages.append(Message(turn, mark()))  # type: ignore[arg-type]
        prompt = self._render(messages) or ""
        places = [prompt.find(text) for text in texts]
        return min(places) >= 0 and (not ordered or "call" in turns or places == sorted(places))


NOTHING = TemplateCaps(lambda _: None)  # leads to the shape that every template takes


def short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return xxhash.xxh3_64_hexdigest(call_id.encode())[:9]
