"""A client that only sends its history again."""

from tests.engine.sessions.logits import prose

OPENING_TOKENS = 100


class Chat:
    def __init__(self):
        self.history = [{"role": "user", "content": prose(OPENING_TOKENS, 1)}]

    def turn(self, server, **options):
        """The reply to the history, which then grows by that reply and a question."""
        reply = server.client.chat.completions.create(
            model=server.client.models.list().data[0].id,
            messages=self.history,
            **{"max_tokens": 6, "temperature": 0, "reasoning_effort": "none"} | options,
        )
        assert reply.choices[0].message.content
        self.history += [
            {"role": "assistant", "content": reply.choices[0].message.content},
            {"role": "user", "content": "And then?"},
        ]
        return reply


def came_from_disk(reply):
    cached = reply.usage.prompt_tokens_details.cached_tokens
    return reply.cache["source"] == "disk" and cached > OPENING_TOKENS
