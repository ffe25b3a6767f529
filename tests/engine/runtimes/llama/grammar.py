"""A GBNF grammar in the real llama.cpp, to check texts against and to draw texts from."""

import ctypes
import math
from functools import cache

from keepwarm.engine.runtimes.llama.native import checked, llama

CHARACTERS = [*map(chr, range(32, 127)), "\n"]
CLOSERS = '"]}'


@cache
def letters(vocabulary):
    tokens = {vocabulary.tokenize(letter, whole=False)[0]: letter for letter in CHARACTERS}
    return tokens | {llama.llama_vocab_eos(vocabulary.handle): ""}


class Grammar:
    def __init__(self, vocabulary, text):
        self._letters = letters(vocabulary)
        self._sampler = checked(
            llama.llama_sampler_init_grammar(vocabulary.handle, text.encode(), b"root")
        )

    def accepts(self, text):
        wanted = iter([*text, ""])
        return (
            self._walk(lambda allowed, _: next((c for c in [next(wanted)] if c in allowed), None))
            == text
        )

    def draw(self, rng):
        """None if it takes too long to end."""

        def choose(allowed, said):
            closers = [c for c in allowed if c in CLOSERS]
            solid = [c for c in allowed if not c.isspace()] or allowed
            return (
                None
                if len(said) > 400
                else rng.choice(closers if closers and rng.random() < 0.3 else solid)
            )

        return self._walk(choose)

    def _walk(self, choose):
        sampler, said = llama.llama_sampler_clone(self._sampler), ""
        try:
            while True:
                tried = (llama.llama_token_data * len(self._letters))(
                    *((t, 0, 0) for t in self._letters)
                )
                llama.llama_sampler_apply(
                    sampler,
                    ctypes.byref(llama.llama_token_data_array(tried, len(tried), -1, False)),
                )
                allowed = {
                    self._letters[each.id]: each.id for each in tried if math.isfinite(each.logit)
                }
                if not (letter := choose(list(allowed), said) if allowed else None):
                    return None if letter is None else said
                llama.llama_sampler_accept(sampler, allowed[letter])
                said += letter
        finally:
            llama.llama_sampler_free(sampler)
