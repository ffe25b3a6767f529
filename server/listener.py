"""The listening socket, and the thread that serves HTTP on it."""

import errno
import gc
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from keepwarm.server.config.load import ConfigError
from keepwarm.server.config.settings import ServerSettings

if TYPE_CHECKING:
    import uvicorn

    from keepwarm.engine import Engine
    from keepwarm.server.http.traffic import Traffic

REMEDIES = {
    errno.EADDRINUSE: "Stop the program that has it, or choose another with --port.",
    errno.EACCES: "Choose a port above 1023 with --port.",
}
LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
BACKLOG = 1024
GRACE = 2  # seconds for the last events to reach their clients
LOOK_EVERY = 0.02


class Listener:
    """Made first, so that an early client waits for the start-up and is not refused."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._socket = bind(settings.host.strip("[]"), settings.port)
        self._server: uvicorn.Server | None = None
        self._thread: threading.Thread | None = None
        self._traffic: Traffic | None = None
        self.failure: BaseException | None = None

    @property
    def address(self) -> str:
        """Where a client on this machine finds the server."""
        host, port = self._socket.getsockname()[:2]
        host = LOOPBACK.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def fileno(self) -> int:
        """For `select`, to wait for a first client."""
        return self._socket.fileno()

    def start(self, engine: "Engine", key: str, on_exit: Callable[[], object]) -> None:
        """Off the main thread uvicorn leaves signals alone, so the caller orders the shutdown."""

        def serve() -> None:
            try:
                with no_collections():
                    self._server = self._build(engine, key)
                self._server.run([self._socket])
            except BaseException as error:
                self.failure = error
            on_exit()

        self._thread = threading.Thread(target=serve, name="http", daemon=True)
        self._thread.start()

    def _build(self, engine: "Engine", key: str) -> "uvicorn.Server":
        # These take half a second, which the model spends loading.
        import uvicorn

        from keepwarm.server.app import create_app
        from keepwarm.server.http.traffic import Traffic
        from keepwarm.server.routes import import_all_later

        import_all_later()
        self._traffic = Traffic()
        config = uvicorn.Config(
            create_app(engine, self._settings, key, self._traffic),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            backlog=BACKLOG,
            # Longer than clients keep idle connections, so they never reuse one that we closed.
            timeout_keep_alive=75,
        )
        return uvicorn.Server(config)

    def drain(self, is_urgent: Callable[[], bool]) -> None:
        """Refuse new requests, and give the open ones time to end."""
        if traffic := self._traffic:
            traffic.is_draining, deadline = True, time.monotonic() + self._settings.drain
            while traffic.open and time.monotonic() < deadline and not is_urgent():
                time.sleep(LOOK_EVERY)

    def stop(self) -> None:
        if self._server and self._thread:
            self._server.should_exit = True
            self._thread.join(GRACE)


@contextmanager
def no_collections() -> Iterator[None]:
    """Imports make many objects that last. The collector skips all that exist by the end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        bound = socket.create_server(
            (host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::"
        )
    except (OSError, TypeError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "No such address"
        remedy = REMEDIES.get(number, "Give --host an address of this machine, without a port.")
        raise ConfigError(f"Cannot listen on {host} port {port}: {cause}. {remedy}") from None
    # asyncio sets this only on sockets of its own making. Without it a token can wait 40 ms.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
