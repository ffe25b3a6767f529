"""Where the server listens, and whom it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Annotated

from keepwarm.engine.types.request import About
from keepwarm.engine.types.settings import Seconds


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: Annotated[str, About("address to listen on")] = "127.0.0.1"
    port: Annotated[int, About("port to listen on; 0 takes a free one", 0, 65535)] = 8080
    api_key: Annotated[str | None, About("key that every client must send")] = field(
        default=None, repr=False
    )
    no_key: Annotated[bool, About("beyond loopback too, let clients chat without the key")] = False
    allow_origin: Annotated[Sequence[str], About("web origins that may call the server")] = ()
    allow_host: Annotated[Sequence[str], About("other host names that the server answers to")] = ()
    drain: Annotated[Seconds, About("how long SIGTERM waits for open requests", 0)] = Seconds(5)
    is_private: bool = False  # The health checks and the page need the key too. Not a setting.

    @property
    def is_loopback(self) -> bool:
        address = as_address(self.host.strip("[]"))
        return address.is_loopback if address else self.host == "localhost"

    @property
    def always_needs_key(self) -> bool:
        """Otherwise only what reveals or destroys stored conversations needs it."""
        return bool(self.api_key) or not (self.is_loopback or self.no_key)


def as_address(name: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(name)
    except ValueError:
        return None
