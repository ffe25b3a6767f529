"""`keepwarm rpc`"""

import os
from argparse import Namespace

from keepwarm.server.cli.common import CommandError, Commands, add_command
from keepwarm.server.config.load import Config

PROGRAM = "ggml-rpc-server"


def register(commands: Commands) -> None:
    summary = "lend this machine to a server that is run with --rpc"
    parser = add_command(commands, "rpc", summary, run)
    # Not the settings of these names: KEEPWARM_HOST must not expose this port, which has no key.
    parser.add_argument(
        "--host",
        dest="address",
        default="127.0.0.1",
        help="address to listen on. Whoever can reach it can run code here: there is no key.",
    )
    parser.add_argument("--port", dest="number", metavar="N", type=int, default=50052)
    parser.add_argument("--threads", dest="count", metavar="N", type=int, help="CPU threads")
    parser.add_argument("--device", help="such as CPU or Vulkan0; by default every GPU, else CPU")
    parser.add_argument("--cache", action="store_true", help="keep received weights on disk")


def run(arguments: Namespace, _: Config) -> None:
    from keepwarm.engine.hardware.host import default_threads
    from keepwarm.engine.hardware.libraries import library_folder

    program = library_folder() / PROGRAM
    if not program.exists():
        raise CommandError("This build has no RPC. Build it again without -DGGML_RPC=OFF.")
    threads = default_threads() if arguments.count is None else arguments.count
    if threads < 1 or not 0 < arguments.number < 65536:
        raise CommandError("--threads must be at least 1, and --port from 1 to 65535.")
    options = ["-H", arguments.address, "-p", str(arguments.number), "-t", str(threads)]
    options += ["-d", arguments.device] if arguments.device else []
    options += ["-c"] if arguments.cache else []
    os.chdir(program.parent)  # it would load any backend that lies in the current folder
    os.execv(program, [PROGRAM, *options])
