"""A 1,000-token chat's first token on a replica that has never seen it, beside a local disk.

python -m bench.fleet.first_token MODEL_FILE [FLAGS]
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from bench.fleet import parts
from bench.fleet.churn import replica
from bench.server import Message, Server, prose, say

ROUNDS, TOKENS, TARGET = 3, 1000, 2.0


def wait_for_uploads(server: Server) -> None:
    time.sleep(0.3)
    while "keepwarm_shared_pending 0.0" not in server.http.get("/metrics").text:
        time.sleep(0.05)


def measure(model: Path, flags: str) -> dict[str, list[float]]:
    times = defaultdict(list)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        endpoint, bucket = stack.enter_context(parts.seaweedfs()), f"s3://{parts.BUCKET}/first"
        slow = stack.enter_context(parts.delayed(endpoint, 0.03))

        def start(through: str) -> Server:
            with parts.as_client_of(through):
                server = replica(model, bucket, scratch, parts.free_ports(1)[0], flags)
            stack.callback(server.kill)
            return server

        home = start(endpoint)
        chat: list[Message] = [say("user", prose(TOKENS - 50, 1))]
        began = home.chat(chat, 16)
        times["a prefill"].append(began.first)
        chat.append(say("assistant", began.text))
        wait_for_uploads(home)
        for number in range(ROUNDS):
            for name, through in {"disk": "", "S3": endpoint, "S3, 30 ms away": slow}.items():
                if through:
                    server = start(through)
                else:
                    (server := home).kill()
                    server.start(server.http.base_url.port)
                    server.http.post(f"/v1/models/{model.stem}/load").raise_for_status()
                # Another chat goes first, as the first request of any process is slower.
                server.chat([say("user", prose(40, 0))], 1, cache_prompt=False)
                question = say("user", f"{name}, {number}: {prose(12, number)}")
                reply = server.chat([*chat, question], 2)
                assert reply.source == ("shared" if through else "disk"), reply
                times[name].append(reply.first)
                wait_for_uploads(server)
                server.kill()
    return times


if __name__ == "__main__":
    medians = {}
    for name, seconds in measure(Path(sys.argv[1]), " ".join(sys.argv[2:])).items():
        medians[name] = statistics.median(seconds)
        print(f"{name}: {medians[name]:.3f} s ({min(seconds):.3f} to {max(seconds):.3f})")
    print(f"S3 takes {medians['S3'] / medians['disk']:.2f} times as long as the disk.")
    sys.exit(medians["S3"] > TARGET * medians["disk"])
