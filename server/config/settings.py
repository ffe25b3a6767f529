"""Where the server listens, and whom it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

from keepwarm.engine.types.settings import About


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: Annotated[str, About("address to listen on")] = "127.0.0.1"
    port: Annotated[int, About("port to listen on; 0 takes a free one", 0)] = 8080
    api_key: Annotated[str | None, About("key that clients must send")] = field(
        default=None, repr=False
    )
    allow_origin: Annotated[Sequence[str], About("web origins that may call the server")] = ()
    allow_host: Annotated[Sequence[str], About("other host names that the server answers to")] = ()
