"""What each recorded request adds to its conversation, whatever a server then makes of it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from os.path import commonprefix
from typing import Any, NamedTuple

from bench.agents.task import reply_to
from keepwarm import Message, Request, Tool, ToolCall

DATE = re.compile(r"\d{4}-\d\d-\d\d|\w{3} \w{3} \d\d \d{4}")  # as the agents write it
STUB = Message("user", "?")

Count = Callable[[Request], int]


class Growth(NamedTuple):
    tokens: int  # with the reply that it follows
    follows: int | None  # the request whose reply it carries on from, unless that was rewritten
    changes: list[str]  # besides new messages


def request_of(entry: dict[str, Any]) -> Request:
    messages = [
        Message(**fields | {"tool_calls": [ToolCall(**call) for call in fields["tool_calls"]]})
        for fields in entry["messages"]
    ]
    return Request(messages=messages, tools=[Tool(**fields) for fields in entry["tools"]])


def growths(requests: Sequence[Request], count: Count) -> Iterator[Growth | None]:
    """None for a conversation's first request, which holds no earlier one's reply."""
    replies = [reply_to(request).content for request in requests]
    for number, request in enumerate(requests):
        held = {m.content.strip() for m in request.messages if m.role == "assistant"}
        earlier = (n for n in reversed(range(number)) if replies[n] in held)
        grown = (growth(n, requests[n], request, count) for n in earlier)
        last = next(grown, None)
        if last and last.follows is None:  # A rewrite that is undone adds nothing.
            last = last._replace(tokens=min(each.tokens for each in (last, *grown)))
        yield last


def growth(earlier: int, before: Request, now: Request, count: Count) -> Growth:
    """Where text was removed or rewritten, all from there on is new. A date or a tool is not."""
    pairs = list(zip(before.messages, now.messages, strict=False))
    kept = len(list(takewhile(lambda pair: gist(pair[0]) == gist(pair[1]), pairs)))
    changes = list(tool_changes(before.tools, now.tools))
    if any(old.content.strip() != new.content.strip() for old, new in pairs[:kept]):
        changes.append("the date moved on")
    tail = list(now.messages[kept:])
    if is_rewritten := kept < len(pairs):
        changes.append(f"message {kept + 1} was rewritten")
        same = commonprefix([message.content for message in pairs[kept]])  # noqa: RUF071
        tail[0] = replace(tail[0], content=tail[0].content.removeprefix(same))
    tokens = count(Request(messages=[STUB, *tail])) - count(Request(messages=[STUB]))
    if lines := lines_of(now, kept) - lines_of(before, kept):
        tokens += count(Request(prompt="\n".join(sorted(lines))))
    return Growth(tokens, None if is_rewritten else earlier, changes)


def gist(message: Message) -> object:
    text = DATE.sub("", message.content) if message.role == "system" else message.content
    return message.role, text.strip(), [call.name for call in message.tool_calls]


def lines_of(request: Request, messages: int) -> set[str]:
    texts = [message.content for message in request.messages[:messages]]
    for tool in request.tools:
        texts += [tool.name, tool.description, json.dumps(tool.parameters, sort_keys=True)]
    return {line for text in texts for line in text.splitlines()}


def tool_changes(before: Sequence[Tool], now: Sequence[Tool]) -> Iterator[str]:
    old, new = ({tool.name: tool for tool in tools} for tools in (before, now))
    for name in old | new:
        if old.get(name) != new.get(name):
            what = "was added" if name not in old else "changed" if name in new else "went"
            yield f"the tool {name} {what}"
