"""Markers, such as <|im_end|>, that someone has typed and that must stay text.

One is broken by a Unicode noncharacter after its first character. The template then sees no
marker, wherever and however it copies the text, and nor does the tokenizer, which drops the
noncharacter once it has found the real ones (patches/0004).
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

BREAK, LITERAL = "\ufdd0", "\ufdd1"


def keep_breaks(text: str) -> str:
    """For text in which markers are meant as markers."""
    return text.replace(BREAK, BREAK + LITERAL)


def after_rendering(prompt: str) -> str:
    """Undo `tojson(ensure_ascii=true)`, for the noncharacter of a broken marker."""
    return re.sub(r"(?<=[^\\])\\ufdd0(?!\\ufdd1)", BREAK, prompt)


class Escaper:
    def __init__(self, special_tokens: Iterable[str]) -> None:
        self._special_tokens = {
            special_token for special_token in special_tokens if len(special_token) > 1
        }
        self._lengths = {len(special_token) for special_token in self._special_tokens}
        # Some vocabularies have thousands of markers, too many for one pattern.
        openings = {f"{re.escape(m[0])}(?={re.escape(m[1])})" for m in self._special_tokens}
        self._opening = re.compile("|".join(sorted(openings)) or "(?!)")

    def text(self, text: str) -> str:
        text = keep_breaks(text)

        def broken(opening: re.Match[str]) -> str:
            start = opening.start()
            typed = any(
                text[start : start + size] in self._special_tokens for size in self._lengths
            )
            return opening[0] + BREAK * typed

        return self._opening.sub(broken, text)

    def json(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.json(key): self.json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
