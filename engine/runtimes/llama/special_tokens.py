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
    def __init__(self, markers: Iterable[str]) -> None:
        self._markers = {marker for marker in markers if len(marker) > 1}
        self._lengths = {len(marker) for marker in self._markers}
        # Some vocabularies have thousands of markers, too many for one pattern.
        openings = {f"{re.escape(m[0])}(?={re.escape(m[1])})" for m in self._markers}
        self._opening = re.compile("|".join(sorted(openings)) or "(?!)")

    def text(self, text: str) -> str:
        text = keep_breaks(text)

        def broken(opening: re.Match[str]) -> str:
            start = opening.start()
            typed = any(text[start : start + size] in self._markers for size in self._lengths)
            return opening[0] + BREAK * typed

        return self._opening.sub(broken, text)

    def json(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self.json(key): self.json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value
