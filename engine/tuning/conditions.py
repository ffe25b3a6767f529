"""Before timing a model: whether it fits in memory, and whether anything would skew the result."""

import logging
import os
import time

from keepwarm.engine.hardware import host
from keepwarm.engine.supervisor.plan import make_plan
from keepwarm.engine.supervisor.tuned import Choice
from keepwarm.engine.types.errors import InsufficientMemoryError
from keepwarm.engine.types.model_info import ModelInfo
from keepwarm.engine.types.settings import Settings

log = logging.getLogger("keepwarm.tuning")

# The device is busy if other programs occupy this share of its cores in every sample.
BUSY_SHARE, SAMPLES = 0.25, 5


def check_conditions(info: ModelInfo, settings: Settings, beside_server: bool) -> None:
    if beside_server:
        if make_plan(info, settings, Choice()).memory > host.available_memory():
            raise InsufficientMemoryError(
                f"There is not enough free memory to load {info.id} beside the running server. "
                "Stop the server, and run this again."
            )
        log.warning("A server seems to be running. Its requests would skew the timings.")
    if device_is_busy():
        log.warning("Other programs are busy, which skews the timings. Try again without them.")


def device_is_busy() -> bool:
    for _ in range(SAMPLES):
        if host.other_running_threads() < BUSY_SHARE * (os.cpu_count() or 1):
            return False
        time.sleep(0.05)
    return True
