"""A reply as a row of blocks, opened, grown and closed: the shape of Responses and Messages."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from keepwarm.engine import ContentDelta, Delta, Finished, Logprob, ReasoningDelta, ToolCallDelta
from keepwarm.server.api.common.generation import Generation, Silence


@dataclass
class Block:
    """A run of reasoning, a run of text, or one tool call."""

    index: int
    first: Delta
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Logprob] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def goes_on_with(self, delta: Delta) -> bool:
        if isinstance(delta, ToolCallDelta) and isinstance(self.first, ToolCallDelta):
            return delta.index == self.first.index
        return type(delta) is type(self.first)


@dataclass(frozen=True)
class Opened:
    block: Block


@dataclass(frozen=True)
class Grew:
    block: Block
    text: str
    logprobs: list[Logprob]


@dataclass(frozen=True)
class Closed:
    block: Block
    cut_short: bool = False


async def in_blocks(
    generation: Generation,
) -> AsyncIterator[Opened | Grew | Closed | Silence | Finished]:
    block: Block | None = None
    logprobs: list[Logprob] = []
    async for _, event in generation.events():
        match event:
            case Logprob():
                logprobs.append(event)
            case ReasoningDelta() | ContentDelta() | ToolCallDelta():
                if block is None or not block.goes_on_with(event):
                    if block:
                        yield Closed(block)
                    block = Block(block.index + 1 if block else 0, event)
                    yield Opened(block)
                text = event.arguments if isinstance(event, ToolCallDelta) else event.text
                block.pieces.append(text)
                block.logprobs += logprobs
                if text:
                    yield Grew(block, text, logprobs)
                logprobs = []
            case Finished():
                if block:
                    yield Closed(block, cut_short=event.reason == "length")
                yield event
            case Silence():
                yield event
