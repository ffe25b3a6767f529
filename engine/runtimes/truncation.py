"""Prompts that outgrow the context: refuse them, or drop old turns if the request allows it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from keepwarm.engine.types.errors import ContextLengthError, InvalidRequestError
from keepwarm.engine.types.request import Message, Request

MESSAGE_OVERHEAD = 4  # tokens of markup, roughly
CHARACTERS_IN_A_TOKEN = 4
LARGER_CONTEXT = "Shorten that, or start the server with a larger --context."


def most_counted(context: int) -> int:
    """The most tokens that we count. A longer prompt is refused without tokenising the rest."""
    return context + max(context // 2, 16384)


def too_long(
    length: int, context: int, param: str, advice: str = LARGER_CONTEXT
) -> ContextLengthError:
    count = f"more than {most_counted(context)}" if length > most_counted(context) else length
    # Clients look for the first sentence, word for word.
    return ContextLengthError(
        f"This model's maximum context length is {context} tokens. However, your {param} "
        f"resulted in {count} tokens. {advice}",
        param,
    )


def require_fit(tokens: list[int], context: int, param: str) -> list[int]:
    if not tokens:
        raise InvalidRequestError("The prompt is empty.", param)
    if len(tokens) >= context:  # a reply needs one more
        raise too_long(len(tokens), context, param)
    return tokens


def room_for_reply(request: Request, context: int) -> int:
    """The tokens that truncation leaves free."""
    return min(context // 8, context if request.max_tokens is None else max(1, request.max_tokens))


class Cut(NamedTuple):
    """A place at which a chat may lose its earlier turns."""

    first: int  # of the messages that are kept
    is_lasting: bool  # it stays where it is as the chat grows


def cuts_of(
    messages: Sequence[Message], context: int, count: Callable[[str], int]
) -> Iterator[Cut]:
    """They are about a third of the context apart, measured from the start of the chat. So the
    prompt keeps the same beginning, and stays cached, until the chat grows past the next cut.
    """
    kept = len(instructions_of(messages))
    sizes = [MESSAGE_OVERHEAD + count(text_of(message)) for message in messages]
    left, since_cut = sum(sizes), 0
    places = [i for i in range(kept + 1, len(messages)) if starts_turn(messages, i)]
    allowed = set(places)
    for index in range(kept, len(messages)):
        is_lasting = since_cut >= context // 3
        if index in allowed and (is_lasting or index == places[-1]):
            since_cut = 0
            if left <= context or index == places[-1]:
                yield Cut(index, is_lasting)
        left, since_cut = left - sizes[index], since_cut + sizes[index]


def cut_at(messages: Sequence[Message], first: int) -> Sequence[Message]:
    """A long run of tool calls keeps the question that began it."""
    if not first:
        return messages
    questions = [m for m in messages[:first] if m.role == "user" != messages[first].role]
    return [*instructions_of(messages), *questions[-1:], *messages[first:]]


def is_nearly_full(messages: Sequence[Message], length: int, limit: int) -> bool:
    """Whether a prompt of that length may pass the limit within a few turns."""
    exchange = sum(len(text_of(message)) for message in messages[-2:]) // CHARACTERS_IN_A_TOKEN
    return length + max(limit // 8, 3 * exchange) >= limit


def instructions_of(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role in ("system", "developer"), messages))


def starts_turn(messages: Sequence[Message], index: int) -> bool:
    """Whether the chat may be cut here. A tool call is never separated from its results."""
    before, message = messages[index - 1], messages[index]
    return message.role == "user" or (message.role == "assistant" and before.role == "tool")


def text_of(message: Message) -> str:
    return message.content + "".join(call.name + call.arguments for call in message.tool_calls)
