"""Telling the workers when a phone should rest."""

import logging
import time

from keepwarm.engine.hardware.battery import read_battery
from keepwarm.engine.supervisor.pool import Pool

log = logging.getLogger("keepwarm.engine")

EVERY, IF_UNKNOWN = 60, 3600  # seconds between two looks at the battery


class Power:
    def __init__(self, pool: Pool) -> None:
        self._pool, self._due = pool, 0.0
        self._why: str | None = None

    def follow(self) -> None:
        """A look wakes another app, so there is none while no model is loaded."""
        if time.monotonic() < self._due or not self._pool.loaded():
            return
        battery = read_battery()
        self._due = time.monotonic() + (EVERY if battery else IF_UNKNOWN)
        if (why := battery.why_to_rest if battery else None) != self._why:
            log.info("Idle work %s.", f"is paused, as {why}" if why else "goes on")
            self._why = why
            self._pool.rest(bool(why))
