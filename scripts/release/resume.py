"""Chat through HTTP, kill the server, and check that the next one resumes from disk.

    python resume.py MODEL

It needs only what keepwarm itself does, so it runs wherever that is installed.
"""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

PATIENCE = 300  # seconds
QUESTION = {"role": "user", "content": "Tell me of foxes. " * 40}


@contextmanager
def served(model: str, state: str) -> Iterator[httpx.Client]:
    """A server that ends as Android ends one, with no warning."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-P", "-m", "keepwarm", "serve", model, "--state", state]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)
    with subprocess.Popen([*command, "--port", str(port)]) as server, client:
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_up(client):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit("The server did not start.")
                time.sleep(0.2)
            yield client
        finally:
            server.kill()


def is_up(client: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def main(model: str) -> None:
    history, replies = [QUESTION], []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        for _ in range(2):
            with served(model, state) as client:
                body = {"messages": history, "max_tokens": 8}
                reply = client.post("/v1/chat/completions", json=body).raise_for_status().json()
            history += [reply["choices"][0]["message"], {"role": "user", "content": "And then?"}]
            replies.append(reply)
    first, second = replies
    cached = second["usage"]["prompt_tokens_details"]["cached_tokens"]
    print(f"After the kill, {cached} tokens came from {second['cache']['source']}.")
    if second["cache"]["source"] != "disk" or cached < first["usage"]["prompt_tokens"]:
        sys.exit("The chat did not resume.")


if __name__ == "__main__":
    main(sys.argv[1])
