"""A command on a real pseudo-terminal."""

import re
import signal
from functools import partial
from typing import NamedTuple

import pexpect

from tests.serving import wait_until
from tests.user import KEEPWARM

STATISTICS = re.compile(r"(\d+) cached(?: \((\w+)\))?, (\d+) read . first token [\d.]+ s . \d+ tok")
READY = r"\x1b\[\?2004h> "  # readline asks for bracketed paste, and then prompts


class Turn(NamedTuple):
    shown: str
    cached: int
    source: str
    read: int


class Terminal(pexpect.spawn):
    def __init__(self, user, *words):
        program, *arguments = *KEEPWARM, *map(str, words)
        # Tests that were started in the background would hand down an ignored Ctrl-C.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        options = {"cwd": user.home, "env": user.env, "encoding": "utf-8", "timeout": 120}
        super().__init__(program, arguments, preexec_fn=heed, **options)

    def prompt(self):
        """What was shown on the way to the next prompt."""
        self.expect(READY)
        return self.before

    def give_up_the_line(self):
        """If Ctrl-C comes between two waits, Python's readline sees it only at the next signal."""
        self.sendintr()
        wait_until(lambda: self.kill(signal.SIGWINCH) or self.expect([pexpect.TIMEOUT, READY], 1))

    def say(self, keys):
        self.send(keys + "\r")
        shown = self.prompt()
        found = STATISTICS.search(shown)
        assert found, shown
        return Turn(shown, int(found[1]), found[2], int(found[3]))

    def exit_status(self):
        self.expect(pexpect.EOF)
        self.wait()
        return self.exitstatus

    def leave(self):
        self.sendeof()
        assert self.exit_status() == 0, self.before
