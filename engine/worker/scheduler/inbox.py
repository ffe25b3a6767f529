"""The commands that other threads give the loop."""

from contextlib import suppress
from queue import Empty, SimpleQueue

from keepwarm.engine.ipc.messages import ClearMemory, FilesChanged, Rest
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.request import Job

Command = Job | FilesChanged | ClearMemory | Rest
URGENT = Job, ClearMemory  # Somebody waits for these, so they end a long step.


class Inbox:
    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts = interrupts
        self._queue: SimpleQueue[Command | None] = SimpleQueue()

    def put(self, command: Command) -> None:
        if isinstance(command, URGENT):
            self._interrupts.call()
        self._queue.put(command)

    def wake(self) -> None:
        self._queue.put(None)

    def take(self, timeout: float | None) -> list[Command | None]:
        """All that has come, after waiting that long for the first. None is a call of `wake`."""
        commands: list[Command | None] = []
        with suppress(Empty):
            while True:
                commands.append(command := self._queue.get(timeout=0 if commands else timeout))
                if isinstance(command, URGENT):
                    self._interrupts.acknowledge()
        return commands
