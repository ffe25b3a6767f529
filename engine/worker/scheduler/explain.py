"""Why a request's cached tokens ended where they did."""

from dataclasses import dataclass

from keepwarm.engine.types.events import CacheSource


@dataclass(frozen=True)
class Reuse:
    source: CacheSource = "none"
    resumed: int = 0  # tokens that need no reading
    matched: int = 0  # tokens that agree with a stored conversation
    diverged: bool = False  # and that conversation goes on differently
    damaged: bool = False

    def explain(self, prompt_length: int) -> str:
        if not self.matched:
            reason = "no stored conversation begins like this prompt"
        elif self.matched >= prompt_length:
            reason = "the whole prompt is stored"
        elif self.diverged:
            reason = f"the prompt differs from the stored conversation at token {self.matched}"
        else:
            reason = f"the prompt continues a conversation stored up to token {self.matched}"
        if self.resumed < min(self.matched, prompt_length - 1):
            reason += f"; the model's state was last kept at token {self.resumed}"
        return reason + ("; a damaged or missing file was skipped" if self.damaged else "")
