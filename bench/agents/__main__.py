"""How much of a coding agent's history is prefilled again, over a whole task.

    python -m bench.agents record MODEL_FILE [AGENT ...]
    python -m bench.agents replay MODEL_FILE [AGENT ...] [--kill] [--peer COMMAND]

The agents must be on the PATH to record. A recording holds their prompts: do not commit it.
"""

import argparse
from pathlib import Path

from bench.agents.record import RUNS, record
from bench.agents.replay import measure, read_recording, replay, report, with_growth


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("action", choices=["record", "replay"])
    add("model", type=Path)
    add("agents", nargs="*", default=list(RUNS), metavar="AGENT", help=", ".join(RUNS))
    add("--recordings", type=Path, default=Path("build/recordings"), metavar="FOLDER")
    add("--context", type=int, default=65536)
    add("--flags", default="", help="more for `keepwarm serve`, as in --flags='--reuse loose'")
    add("--peer", metavar="COMMAND", help="another server, with {model}, {port} and {state}")
    add("--no-keepwarm", action="store_true", help="replay on the peer alone")
    add("--kill", action="store_true", help="kill the server after each reply")
    add("--next-day", action=argparse.BooleanOptionalAction, default=True)
    add("--all", action="store_true", help="show every request, and not only the misses")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.agents) - RUNS.keys():
        parser.error(f"no such agent: {', '.join(unknown)}")
    return arguments


def main(arguments: argparse.Namespace) -> None:
    model, flags = arguments.model.absolute(), f"--context {arguments.context} {arguments.flags}"
    servers = {} if arguments.no_keepwarm else {"keepwarm": None}
    servers |= {"the peer": arguments.peer} if arguments.peer else {}
    arguments.recordings.mkdir(parents=True, exist_ok=True)
    for agent in arguments.agents:
        recording = arguments.recordings / f"{agent}.jsonl"
        if arguments.action == "record":
            record(agent, model, flags, recording)
            print(f"{agent} finished the task. Its requests are in {recording}.")
            continue
        entries = read_recording(recording, arguments.next_day)
        grown = measure(entries, model, arguments.context)
        for name, peer in servers.items():
            rows = with_growth(replay(entries, model, flags, peer, arguments.kill), grown)
            report(f"{agent} on {name}", rows, arguments.all)


if __name__ == "__main__":
    main(parse_arguments())
