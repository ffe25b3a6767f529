"""A tokenizer for one request, which puts in the virtual tokens of its files, adapters and salt."""

from itertools import takewhile

from keepwarm.engine.runtimes.inputs import VIRTUAL, Inputs, Scales, Span, virtual_tokens
from keepwarm.engine.runtimes.llama.media.attachments import Attachments

OPENING = 4  # tokens


class Splicer:
    def __init__(self, attachments: Attachments, scales: Scales, identity: str) -> None:
        """`identity` is that of the adapters and the salt."""
        self.attachments, self.scales, self._identity = attachments, scales, identity
        self.spans = attachments.spans

    @property
    def is_plain(self) -> bool:
        return not (self.spans or self._identity)

    def __call__(self, text: str, *, whole: bool = True) -> list[int]:
        tokens = self.attachments.tokenize(text, whole=whole)
        return self.opened(tokens) if whole else tokens

    def opened(self, tokens: list[int]) -> list[int]:
        """Its first tokens become virtual, so it shares no KV under another identity."""
        text = list(takewhile(lambda token: token not in VIRTUAL, tokens[:OPENING]))
        if not (self._identity and text):
            return tokens
        self.spans.append(span := Span(virtual_tokens(f"{self._identity}{text}", len(text)), text))
        return span.tokens + tokens[len(text) :]

    def text_of(self, tokens: list[int]) -> list[int]:
        """The real tokens, without any rows."""
        if self.is_plain:
            return tokens
        real = Inputs.of(tokens, self.spans, self.scales).real_tokens(0, tokens)
        return [token for token in real if token not in VIRTUAL]
