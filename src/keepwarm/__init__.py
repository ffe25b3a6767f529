"""Local models that never read the same conversation twice.

with keepwarm.Engine("model.gguf") as engine:
    reply = engine.generate(keepwarm.Request(messages=[keepwarm.Message("user", "Hello!")]))
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keepwarm.engine import *  # noqa: F403
else:
    from keepwarm import engine

    __all__ = engine.__all__

    def __getattr__(name: str) -> object:
        # A star import would load `Engine`, which workers and `--help` do not need.
        if name not in __all__:
            raise AttributeError(f"module 'keepwarm' has no attribute {name!r}")
        return getattr(engine, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
