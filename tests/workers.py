"""The real worker, with a test's own code run in its process first."""

from contextlib import contextmanager
from unittest import mock

from keepwarm.engine.supervisor import process

RUN = "import runpy; runpy.run_module('keepwarm.engine.worker', run_name='__main__')"


@contextmanager
def patched_workers(code):
    """For the workers that start in this block."""
    python, *_, module = process.COMMAND
    with mock.patch.object(process, "COMMAND", [python, "-P", "-c", f"{code}\n{RUN}", module]):
        yield
