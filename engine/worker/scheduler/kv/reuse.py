"""Why a request's cached tokens ended where they did."""

from dataclasses import dataclass

from keepwarm.engine.types.events import CacheSource


@dataclass(frozen=True)
class Reuse:
    source: CacheSource = "none"
    resumed: int = 0  # the position from which the rest of the prompt is prefilled
    matched: int = 0  # tokens that agree with a stored conversation
    diverged: bool = False  # and that conversation goes on differently
    prefilled: int = 0  # tokens before `resumed`: in a gap, or sooner than the disk gave them
    fault: str | None = None
    slow_disk: bool = False
    is_own: bool = False  # some of the stored tokens are its own session's

    def has_parted(self, prompt_length: int) -> bool:
        return self.matched < prompt_length and (self.diverged or not self.matched)

    def explain(self, prompt_length: int, miss: str = "", *, is_new_chat: bool = False) -> str:
        if miss:
            reason = miss
        elif not self.matched:
            reason = "no stored conversation begins like this prompt"
        elif self.matched >= prompt_length:
            reason = "the whole prompt is stored"
        elif self.diverged and is_new_chat:
            reason = f"the chat is new, and has {self.matched} tokens in common with a stored one"
        elif self.diverged:
            reason = f"the prompt differs from the stored conversation at token {self.matched}"
        else:
            reason = f"the prompt continues a conversation stored up to token {self.matched}"
        if self.slow_disk:
            reason += "; the disk was slower than computing some of it again"
        elif self.prefilled:
            reason += f"; {self.prefilled} of those tokens had to be computed again"
        elif self.resumed < min(self.matched, prompt_length - 1) and not self.fault:
            reason += f"; the model's state was last kept at token {self.resumed}"
        return f"{reason}; {self.fault}" if self.fault else reason
