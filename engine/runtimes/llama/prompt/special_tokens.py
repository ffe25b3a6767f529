"""Keep a special token in a user's text, such as <|im_end|>, from being tokenised as one.

We insert a Unicode noncharacter, BREAK, after its first character. The template then sees no
special token, wherever and however it copies the text. Nor does the tokenizer, which removes BREAK
once it has found the real special tokens (patches/0004-escaped-markers.patch).
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

BREAK, LITERAL = "\ufdd0", "\ufdd1"


def keep_breaks(text: str) -> str:
    """Escape any BREAK already in the text, so the tokenizer keeps it. Special tokens stay."""
    return text.replace(BREAK, BREAK + LITERAL)


def without_breaks(prompt: str) -> str:
    """The text as the model gets it."""
    return re.sub(f"{BREAK}({LITERAL})?", lambda found: BREAK * bool(found[1]), prompt)


def after_rendering(prompt: str) -> str:
    """Restore each inserted BREAK that `tojson(ensure_ascii=true)` turned into an ASCII escape."""
    return re.sub(r"(?<=[^\\])\\ufdd0(?!\\ufdd1)", BREAK, prompt)


class Escaper:
    def __init__(self, special_tokens: Iterable[str]) -> None:
        self._tokens = {token for token in special_tokens if len(token) > 1}
        self._lengths = {len(token) for token in self._tokens}
        # Some vocabularies have thousands, too many for one pattern, so match two characters first.
        openings = {f"{re.escape(token[0])}(?={re.escape(token[1])})" for token in self._tokens}
        self._opening = re.compile("|".join(sorted(openings)) or "(?!)")

    def text(self, text: str) -> str:
        text = keep_breaks(text)

        def escape(opening: re.Match[str]) -> str:
            start = opening.start()
            is_special = any(text[start : start + size] in self._tokens for size in self._lengths)
            return opening[0] + BREAK * is_special

        return self._opening.sub(escape, text)

    def json(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.json(key): self.json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
