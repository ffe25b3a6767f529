"""Breaking a reply's lines between words, as it comes."""

from keepwarm.server.cli.common import columns

FENCE = "```"
TAB = 8


class Wrapper:
    """A word is held back until it is whole. Code is left as it is, so that it can be copied."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._column = 0
        self._space = self._word = ""
        self._opening = ""  # of the line
        self._is_code = False

    def feed(self, text: str) -> str:
        return "".join(map(self._take, text))

    def _flush(self) -> str:
        space, word, self._space, self._word = self._space, self._word, "", ""
        lead = " " * (self._column % TAB)
        end = self._column + columns((lead + space).expandtabs(TAB) + word) - len(lead)
        if self._column and end > self._width and not self._is_code:
            self._column = columns(word)
            return f"\n{word}" if word else ""
        self._column = end
        return space + word

    def _take(self, letter: str) -> str:
        if letter == "\n":
            line = self._flush() + letter
            self._is_code ^= self._opening == FENCE
            self._column, self._opening = 0, ""
            return line
        if letter in " \t":
            done = self._flush() if self._word else ""
            self._space += letter
            return done
        self._opening = (self._opening + letter)[: len(FENCE)]
        # Chinese and Japanese have no spaces, and may break before any character.
        is_break = self._word and (columns(letter) > 1 or len(self._word) >= self._width)
        done = self._flush() if is_break else ""
        self._word += letter
        return done
