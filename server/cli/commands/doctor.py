"""`keepwarm doctor`"""

import json
import os
import shutil
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from keepwarm.engine.models.naming import printable
from keepwarm.engine.types.units import format_size
from keepwarm.server.cli.client.owner import running_server
from keepwarm.server.cli.common import Commands, add_command, add_settings
from keepwarm.server.config.load import Config, config_path

if TYPE_CHECKING:
    from keepwarm.engine.tuning.diagnostics import Findings

LABEL_WIDTH = 10


def register(commands: Commands) -> None:
    parser = add_command(commands, "doctor", "show what this device offers, and what is in the way")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--forget", action="store_true", help="give what was set aside another try")
    parser.add_argument(
        "--report",
        nargs="?",
        const="",
        metavar="MODEL",
        help="run a short benchmark too, and print a report to share",
    )
    add_settings(parser, "models", "state", "backend", "rpc")
    parser.set_defaults(run=run)


def run(arguments: Namespace, config: Config) -> None:
    from keepwarm.engine.tuning.diagnostics import diagnose

    findings = diagnose(config.engine, forget_probes=arguments.forget)
    if arguments.report is not None:
        from keepwarm.server.cli.report import report

        print(report(findings, arguments.report or None, config.engine))
        return
    file = config_path(vars(arguments).get("config"))
    folders = [
        *(describe_folder("models", folder) for folder in config.engine.models),
        describe_folder("state", config.engine.state),
    ]
    address = server.address if (server := running_server(config)) else None
    if arguments.json:
        places = {"folders": folders, "config": file and str(file), "server": address}
        print(json.dumps(asdict(findings) | places, indent=2))
        return
    places_lines = [(f["use"], f"{f['path']}: {f['condition']}") for f in folders]
    places_lines.append(("server", address or "not running"))
    width = shutil.get_terminal_size().columns
    for label, text in [*lines(findings), *places_lines, ("config", str(file or "none"))]:
        print(wrap(label, printable(text), width))
    for advice in findings.advice:
        print(f"\n{advice}")


def lines(found: "Findings") -> Iterator[tuple[str, str]]:
    yield "processor", found.processor
    yield "cores", found.describe_cores()
    yield "cpu", f"{found.cpu_library}: {' '.join(found.instruction_sets)}"
    yield "kernels", found.cpu_kernels
    yield from (("", f"Set aside: {reason}") for reason in found.cpu_set_aside)
    for backend in found.backends:
        unused = backend.unused_because and f"Unused. {backend.unused_because}"
        yield backend.name, ". ".join(filter(None, [", ".join(backend.devices), unused]))
        yield from (("", f"Set aside for {reason}") for reason in backend.set_aside)
    sizes = map(format_size, (found.memory, found.available_memory, found.memory_for_models))
    yield "memory", "{}, of which {} is free; models may take {}".format(*sizes)
    yield "patches", " ".join(found.patches)


def describe_folder(use: str, folder: Path) -> dict[str, str]:
    if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir can raise
        condition = "not there yet"
    elif not os.access(folder, os.R_OK | os.X_OK):
        condition = "cannot be read"
    elif not os.access(folder, os.W_OK):
        condition = "cannot be written"
    else:
        condition = f"{format_size(shutil.disk_usage(folder).free)} free"
    return {"use": use, "path": str(folder), "condition": condition}


def wrap(label: str, text: str, width: int) -> str:
    return textwrap.fill(
        text,
        width,
        initial_indent=f"{label} ".ljust(LABEL_WIDTH),
        subsequent_indent=" " * LABEL_WIDTH,
        break_long_words=False,
        break_on_hyphens=False,
    )
