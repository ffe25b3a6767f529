"""What a reply says about itself: speed, reuse and token probabilities."""

from keepwarm.engine import Finished, Logprob, Started
from keepwarm.server.http import warnings
from keepwarm.server.http.jsontext import Json

IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


def report(started: Started, finished: Finished) -> Json:
    """The fields that keepwarm adds to a reply of any API."""
    counts = finished.statistics
    read = counts.prompt_tokens - counts.cached_tokens
    timings = {
        "cache_n": counts.cached_tokens,
        **_phase("prompt", read, read, counts.prefill_seconds),
        **_phase("predicted", counts.completion_tokens, counts.decode_steps, counts.decode_seconds),
    }
    if counts.drafted_tokens:
        timings |= {"draft_n": counts.drafted_tokens, "draft_n_accepted": counts.accepted_tokens}
    if counts.encoded_tokens:
        timings["encoded_n"] = counts.encoded_tokens
    cache = {
        "source": counts.cache_source,
        "reason": counts.cache_reason,
        "session": counts.session,
    }
    return {"timings": timings, "cache": cache, **truncation(started), **warnings.field()}


def truncation(started: Started) -> Json:
    return {"dropped_messages": started.dropped_messages} if started.dropped_messages else {}


def summary(started: Started, finished: Finished) -> str:
    """The report, for the log."""
    counts = finished.statistics
    source = f" from {counts.cache_source}" if counts.cached_tokens else ""
    dropped = f"{started.dropped_messages} messages dropped, " if started.dropped_messages else ""
    miss = f"; {counts.miss}" if counts.miss else ""
    rate = _ratio(counts.decode_steps, counts.decode_seconds)
    return (
        f"{started.model}: {dropped}{counts.prompt_tokens} tokens in "
        f"({counts.cached_tokens} cached{source}) in {counts.prefill_seconds:.2f} s, "
        f"{counts.completion_tokens} out at {rate:.1f}/s, {finished.reason}{miss}"
    )


def token_logprob(token: Logprob, *, ids: bool = False) -> Json:
    top = [_alternative(other, ids) for other in token.top]
    return _alternative(token, ids) | {"top_logprobs": top}


def _alternative(token: Logprob, ids: bool) -> Json:
    return {
        **({"id": token.token} if ids else {}),
        "token": token.piece.decode(errors="replace"),
        "bytes": list(token.piece),
        "logprob": max(IMPOSSIBLE, token.logprob),
    }


def _phase(name: str, tokens: int, timed_tokens: int, seconds: float) -> Json:
    return {
        f"{name}_n": tokens,
        f"{name}_ms": 1000 * seconds,
        f"{name}_per_token_ms": _ratio(1000 * seconds, timed_tokens),
        f"{name}_per_second": _ratio(timed_tokens, seconds),
    }


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0
