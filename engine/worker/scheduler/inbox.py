"""The commands that other threads give the loop."""

from contextlib import suppress
from queue import Empty, SimpleQueue

from keepwarm.engine.ipc.messages import Arrived, ClearMemory, FilesChanged, Rest
from keepwarm.engine.worker.scheduler.interrupts import Interrupts
from keepwarm.engine.worker.scheduler.request import Job

Command = Job | FilesChanged | Arrived | ClearMemory | Rest


def is_urgent(command: Command | None) -> bool:
    """Such a one ends a long step: somebody waits for it, or it has made the step needless."""
    is_fetched = isinstance(command, Arrived) and command.state == "whole"
    return is_fetched or isinstance(command, Job | ClearMemory)


class Inbox:
    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts = interrupts
        self._queue: SimpleQueue[Command | None] = SimpleQueue()

    def put(self, command: Command) -> None:
        if is_urgent(command):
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
                if is_urgent(command):
                    self._interrupts.acknowledge()
        return commands
