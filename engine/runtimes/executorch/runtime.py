"""A .pte model, as the scheduler's `Runtime`.

A call into ExecuTorch holds the GIL, so the worker's other threads run only between calls. A
cancel or a stop is therefore seen within one call, and the scheduler keeps those short.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from keepwarm.engine.ipc.messages import Load, Tokenize
from keepwarm.engine.models.footprint import BATCH
from keepwarm.engine.models.header import HeaderError
from keepwarm.engine.models.pte.interface import FORWARD, Interface, InterfaceError, interface_of
from keepwarm.engine.models.pte.program import Program, read_program
from keepwarm.engine.runtimes.executorch.decoder import Decoder, Logits
from keepwarm.engine.runtimes.executorch.forward import ForwardDecoder
from keepwarm.engine.runtimes.executorch.kv_cache import PteKVCache
from keepwarm.engine.runtimes.executorch.qualcomm import QualcommDecoder
from keepwarm.engine.runtimes.executorch.requirements import QNN, require_executorch, require_npu
from keepwarm.engine.runtimes.executorch.tokenizer import Tokenizer, find_tokenizer
from keepwarm.engine.runtimes.inputs import MediaCache
from keepwarm.engine.runtimes.llama.model import Report
from keepwarm.engine.runtimes.llama.preparer import Preparer
from keepwarm.engine.runtimes.protocol import BatchEntry, Prompt
from keepwarm.engine.types.errors import ModelError, WorkerError
from keepwarm.engine.types.events import Tokens
from keepwarm.engine.types.request import Request


class PteRuntime:
    parallel = 1  # a program has one cache
    longest_draft = spare_outputs = 0  # and most give only the last token's logits
    draft_model, runner, interruptible = None, None, False

    def __init__(self, load: Load, report: Report, weights_digest: Callable[[], str]) -> None:
        path = load.files[0]
        with explaining(path):
            program = read_program(path, whole=True)
            interface = interface_of(program)
        if QNN in program.backends:
            require_npu(path.name)
        require_executorch(path.name)
        endings = [int(token) for token in program.constants.get("get_eos_ids", ())]
        file = find_tokenizer(path, load.settings.tokenizer)
        tokenizer = Tokenizer(file, interface.vocabulary, endings)
        self._preparer = Preparer(tokenizer, load, lambda _: (self._logits.ctypes.data, 0))
        report("weights", 0)
        with explaining(path):
            self._decoder = open_decoder(path, program, interface, load.decode_threads.count)

        self.backend = "qnn" if QNN in program.backends else "cpu"
        self.context, self.reads_clock = load.context, self._preparer.reads_clock
        self.batch = (load.settings.batch or BATCH) + self.parallel
        self.kv_cache = PteKVCache(self._decoder, self._preparer.vocabulary, weights_digest())
        self._logits: Logits = np.empty(0, np.float32)
        self._preparing = threading.Lock()
        self._aborting = False

    def prepare(self, request: Request, now: int, cache: MediaCache | None = None) -> Prompt:
        with self._preparing:
            return self._preparer.prepare(request, now, checkpoints=False)

    def count(self, request: Request, now: int) -> int:
        with self._preparing:
            return self._preparer.count(request, now)

    def render(self, request: Request, now: int) -> str:
        with self._preparing:
            return self._preparer.render(request, now)

    def tokenize(self, work: Tokenize) -> Tokens:
        with self._preparing:
            return self._preparer.vocabulary.look_up(work)

    def step(self, entries: Sequence[BatchEntry]) -> bool:
        (entry,), done = entries, 0
        tokens = entry.inputs.real_tokens(entry.start, entry.tokens)
        while done < len(tokens):
            # Preparing lets go of the GIL dozens of times, and would wait for a call after each.
            with self._preparing:
                if self._aborting:
                    return False
            try:
                count, self._logits = self._decoder.read(tokens[done:], entry.start + done)
            except RuntimeError as error:
                raise WorkerError(f"ExecuTorch failed in a step: {error}") from error
            done += count
        return True

    def set_abort(self, abort: bool) -> None:
        self._aborting = abort


def open_decoder(path: Path, program: Program, interface: Interface, threads: int) -> Decoder:
    from keepwarm.engine.runtimes.executorch import native

    native.start(threads)
    if missing := [name for name in program.backends if not native.has_backend(name)]:
        raise InterfaceError(f"needs {' and '.join(missing)}, which this ExecuTorch cannot run")
    load = partial(native.load_methods, path, interface.methods)
    if interface.layout == "qualcomm":
        return QualcommDecoder(load, program, interface)
    return ForwardDecoder(load, program.methods[FORWARD], interface)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    remedy = "Use a GGUF build of the model, or make a .pte with `keepwarm export`."
    try:
        yield
    except (HeaderError, InterfaceError) as error:
        raise ModelError(f"{path.name} {error}. {remedy}", "model") from None
    except (ImportError, OSError, RuntimeError) as error:
        cause = f"ExecuTorch could not run {path.name}: {str(error).rstrip('.')}"
        raise ModelError(f"{cause}. {remedy}", "model") from error
