"""Prompts that outgrow the context: refuse them, or drop old turns if the request allows it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from keepwarm.engine.types.errors import ContextLengthError, InvalidRequestError
from keepwarm.engine.types.request import Message, Request

MESSAGE_OVERHEAD = 4  # tokens of markup, roughly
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


def shortened(
    request: Request, context: int, count: Callable[[str], int]
) -> Iterator[Sequence[Message]]:
    """Yield all the messages; then, if the request allows it, with more and more old turns dropped.

    Cut points are about a third of the context apart, measured from the start of the chat. So the
    prompt keeps the same beginning, and stays cached, until the chat grows past the next cut.
    """
    messages = request.messages
    yield messages
    if not request.truncate:
        return
    kept = list(takewhile(lambda message: message.role in ("system", "developer"), messages))
    sizes = [MESSAGE_OVERHEAD + count(text_of(message)) for message in messages]
    left, since_cut = sum(sizes), 0
    question: list[Message] = []
    cuts = [i for i in range(len(kept) + 1, len(messages)) if starts_turn(messages, i)]
    allowed = set(cuts)
    for index in range(len(kept), len(messages)):
        if index in allowed and (since_cut >= context // 3 or index == cuts[-1]):
            since_cut = 0
            if left <= context or index == cuts[-1]:
                # A long run of tool calls keeps the question that began it.
                yield [
                    *kept,
                    *(question if messages[index].role != "user" else []),
                    *messages[index:],
                ]
        question = [messages[index]] if messages[index].role == "user" else question
        left, since_cut = left - sizes[index], since_cut + sizes[index]


def starts_turn(messages: Sequence[Message], index: int) -> bool:
    """Whether the chat may be cut here. A tool call is never separated from its results."""
    before, message = messages[index - 1], messages[index]
    return message.role == "user" or (message.role == "assistant" and before.role == "tool")


def text_of(message: Message) -> str:
    return message.content + "".join(call.name + call.arguments for call in message.tool_calls)
