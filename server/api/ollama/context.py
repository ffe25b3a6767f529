"""The `context` of /api/generate: numbers that a client sends back to continue a conversation.

Ollama's are token ids. Ours are the turns' text, three bytes to a number, so that the conversation
goes through the chat template and the cache like any other.
"""

from collections.abc import Sequence
from contextlib import suppress

from keepwarm.engine import Message
from keepwarm.engine.types.request import placeholder
from keepwarm.server.http import jsontext
from keepwarm.server.http.warnings import warn

BYTES = 3


def pack(messages: Sequence[Message]) -> list[int]:
    data = jsontext.dump([as_text(m) for m in messages if m.role != "system"]).encode()
    data += b" " * (-len(data) % BYTES)
    return [int.from_bytes(data[at : at + BYTES]) for at in range(0, len(data), BYTES)]


def as_text(message: Message) -> str:
    if message.media:
        warn("The `context` does not hold images. To go on with one, use /api/chat.")
    return "\n".join([*(placeholder(media.kind) for media in message.media), message.content])


def unpack(context: Sequence[int]) -> list[Message]:
    with suppress(ValueError, OverflowError):
        texts = jsontext.parse(b"".join(number.to_bytes(BYTES) for number in context) or b"[]")
        if isinstance(texts, list) and all(isinstance(text, str) for text in texts):
            return [Message("assistant" if i % 2 else "user", text) for i, text in enumerate(texts)]
    warn("The `context` is left out, as it did not come from keepwarm.")
    return []
