"""An estimate of the matrix kernels' speed on Arm cores, ours beside llama.cpp's.

    CLANG=clang tests/engine/runtimes/llama/kernels/arm.sh dotprod i8mm
    python -m bench.arm --mca llvm-mca

qemu lists the instructions that the inner loops run for one product, and llvm-mca schedules them on
its model of a core. The model has no caches and no memory, so this is not a measurement.
"""

import argparse
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# LLVM's models of Cortex-A76 and Cortex-X3 go by the names of their server twins.
CORES = {"Cortex-A76": ("dotprod", "neoverse-n1"), "Cortex-X3": ("i8mm", "neoverse-v2")}
SHAPES = {"prefill": (512, 16, 64), "decode": (2048, 32, 1)}  # width, rows, tokens
TYPES = "q4_0 q4_K q5_0 q5_K q6_K q8_0 iq4_nl iq4_xs mxfp4 q3_K q2_K"
INNER_LOOPS = re.compile(
    r"add_blocks|squares.*(add_s|unpack)|ggml_gem[mv]_|ggml_vec_dot_|tinyBLAS|tiled"
)
ADDRESS = re.compile(r"\b[0-9a-f]+ <.*")  # of a branch or a constant, which llvm-mca does not need


@dataclass
class Program:
    """run_op, and the instructions of its inner loops by address."""

    path: Path
    code: dict[int, str]
    ranges: list[str]


def disassemble(path: Path) -> Program:
    listing = subprocess.check_output(
        ["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", path], text=True
    )
    program = Program(path, {}, [])
    for function in listing.split("\n\n"):
        title, _, body = function.partition("\n")
        if INNER_LOOPS.search(title):
            lines = re.findall(r"^ *([0-9a-f]+):\t(.*?)(?://.*)?$", body, re.MULTILINE)
            program.code |= {int(at, 16): ADDRESS.sub(".", text) for at, text in lines}
            program.ranges.append(f"0x{lines[0][0]}..0x{lines[-1][0]}")
    return program


def trace(program: Program, options: str, kernels: str) -> list[str]:
    with tempfile.NamedTemporaryFile("r") as log:
        watch = ["-d", "in_asm,exec,nochain", "-dfilter", ",".join(program.ranges), "-D", log.name]
        command = ["qemu-aarch64", *watch, str(program.path), *options.split()]
        environment = os.environ | {"KEEPWARM_KERNELS": kernels}
        subprocess.run(command, env=environment, capture_output=True, check=True)
        text = log.read()
    # qemu lists a block of instructions when it translates it, and its address each time it runs.
    listings = re.findall(r"^IN:.*\n((?:0x.*\n)+)", text, re.MULTILINE)
    starts = ((int(block.partition(":")[0], 16), block.count("\n")) for block in listings)
    blocks = {at: [program.code[at + 4 * i] for i in range(length)] for at, length in starts}
    ran = re.findall(r"^Trace .*?/([0-9a-f]+)/", text, re.MULTILINE)
    return [instruction for at in ran for instruction in blocks[int(at, 16)]]


def cycles(mca: str, model: str, instructions: list[str]) -> int:
    source = "\n".join(text for text in instructions if not text.startswith(("bl", "ret")))
    target = ["-mtriple=aarch64", f"-mcpu={model}", "-mattr=+dotprod,+fullfp16"]
    report = subprocess.check_output(
        [mca, *target, "-iterations=1", "-all-views=0", "-summary-view"], input=source, text=True
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mca", default="llvm-mca", help="of LLVM 17 or later")
    parser.add_argument("--types", nargs="+", default=TYPES.split())
    options = parser.parse_args()
    programs = {
        model: disassemble(Path(f"build/arm-{variant}-clang/run_op"))
        for variant, model in CORES.values()
    }
    print("Multiplications a cycle: keepwarm, llama.cpp (ratio)\n")
    print("| type |", *(f"{core} {phase} |" for core in CORES for phase in SHAPES))
    print("| --- " * (1 + len(CORES) * len(SHAPES)) + "|")
    for kind in options.types:
        cells = []
        for model, program in programs.items():
            for width, rows, tokens in SHAPES.values():
                graph = f"graph=matmul type={kind} width={width} rows={rows} tokens={tokens}"
                ours, theirs = (
                    width * rows * tokens / cycles(options.mca, model, instructions)
                    for instructions in (
                        trace(program, graph, "1"),
                        trace(program, f"{graph} repack=1", "0"),
                    )
                )
                cells.append(f"{ours:.1f}, {theirs:.1f} ({ours / theirs:.2f}x)")
        print(f"| {kind.upper()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
