"""SeaweedFS and HAProxy, each on ports of its own on loopback, and a relay that adds latency."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import httpx

HOST, BUCKET = "127.0.0.1", "keepwarm"
ROUTER_CONFIG = Path(__file__).parents[2] / "deploy/haproxy.cfg"
KEYS = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "made-up-secret"}


def program(name: str) -> str | None:
    """`make test` puts SeaweedFS beside the virtual environment's Python."""
    folders = [Path(sys.prefix, "fleet/bin"), os.environ.get("PATH", ""), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def as_client_of(endpoint: str) -> Iterator[None]:
    """This process and its children then reach no S3 but that one, and with made-up keys."""
    others = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
    own = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": HOST,
    }
    with mock.patch.dict(os.environ, others | own | KEYS, clear=True):
        yield


@contextmanager
def started(
    name: str, arguments: Sequence[str], env: Mapping[str, str], url: str
) -> Iterator[None]:
    """Until the block ends. It begins when that address answers."""
    if not (path := program(name)):
        raise SystemExit(f"{name} is not installed. `make fleet-parts` installs it.")
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([path, *arguments], stdout=log, stderr=log, env=env)
        try:
            deadline = time.monotonic() + 120
            while not answers(url):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{log.read()[-2000:]}\n{name} did not start.")
                time.sleep(0.05)
            yield
        finally:
            process.kill()
            process.wait()


def answers(url: str) -> httpx.Response | None:
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False)
    return None


@contextmanager
def seaweedfs(filer: int | None = None) -> Iterator[str]:
    """Gives its endpoint, to which this process is then confined. It has an empty `BUCKET`."""
    import boto3

    parts = [f"{p}.port{k}" for p in ("s3", "master", "volume", "filer") for k in ("", ".grpc")]
    ports = dict(zip(parts, free_ports(len(parts)), strict=True))
    ports["filer.port"] = filer or ports["filer.port"]
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    with tempfile.TemporaryDirectory() as data, as_client_of(endpoint):
        arguments = [
            *("server", "-s3", f"-dir={data}", f"-ip={HOST}", f"-ip.bind={HOST}"),
            *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=2000"),
            *(f"-{part}.localSocket={data}/{part}.sock" for part in ("s3", "filer")),
            *(f"-{part}={port}" for part, port in ports.items()),
        ]
        with started("weed", arguments, os.environ, endpoint):
            client = boto3.Session().client("s3")
            client.create_bucket(Bucket=BUCKET)
            # The first makes it grow its volumes, which holds up all later writes for 15 s.
            for _ in range(2):
                client.put_object(Bucket=BUCKET, Key="first", Body=bytes(1 << 20))
            yield endpoint


@contextmanager
def haproxy(replicas: Sequence[int]) -> Iterator[str]:
    """With deploy/'s own configuration, before two or three ports. Gives its address."""
    (port,) = free_ports(1)
    env = {f"REPLICA_{number}": f"{HOST}:{own}" for number, own in enumerate(replicas, 1)}
    url, arguments = f"http://{HOST}:{port}", ["-db", "-f", str(ROUTER_CONFIG)]
    with started("haproxy", arguments, env | {"LISTEN": f"{HOST}:{port}"}, f"{url}/health"):
        yield url


@contextmanager
def delayed(endpoint: str, seconds: float) -> Iterator[str]:
    """Another endpoint for the same server, by which each request takes that much longer."""
    target = HOST, httpx.URL(endpoint).port or 80

    def relay(source: socket.socket, sink: socket.socket, has_answered: threading.Event) -> None:
        is_request = sink.getpeername() == target
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if not is_request:
                    has_answered.set()
                elif has_answered.is_set():
                    has_answered.clear()
                    time.sleep(seconds)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            (has_answered := threading.Event()).set()
            with socket.create_connection(target) as server:
                arguments = [server, self.request, has_answered]
                threading.Thread(target=relay, args=arguments, daemon=True).start()
                relay(self.request, server, has_answered)

    with socketserver.ThreadingTCPServer((HOST, 0), Handler) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_address[1]}"
        server.shutdown()
