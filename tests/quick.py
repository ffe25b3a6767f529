"""`--quick`, for `make check`: a test is skipped as soon as it needs a model or another process.

So no list says which tests are quick, and none can be out of date.
"""

import sys
from contextlib import suppress

import pytest

from tests.standins import CACHE

WHY = "It needs a model or another process, so only `make test` runs it."
STARTS_A_PROCESS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
# These start theirs on another thread or greenlet, where a skip would not reach the test.
STARTS_ONE_ELSEWHERE = (
    "keepwarm.engine.supervisor.process.WorkerProcess.__init__",
    "playwright.sync_api.PlaywrightContextManager.__enter__",
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip what needs a model or a process")


def leave(*_):
    pytest.skip(WHY)


@pytest.fixture(autouse=True, scope="session")
def quick(request):
    def watch(event, details):
        opens_a_model = event == "open" and str(details[0]).startswith(str(CACHE))
        if is_on and (opens_a_model or event in STARTS_A_PROCESS):
            leave()

    with pytest.MonkeyPatch.context() as patch:
        if is_on := request.config.getoption("quick"):
            sys.addaudithook(watch)
            for name in STARTS_ONE_ELSEWHERE:
                with suppress(ModuleNotFoundError):  # Termux has no Playwright
                    patch.setattr(name, leave)
        yield
    is_on = False  # a hook cannot be removed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    """Cleaning up after a process that never started may fail, and hide the skip."""
    error = call.excinfo and call.excinfo.value
    while error and not (isinstance(error, pytest.skip.Exception) and error.msg == WHY):
        error = error.__context__
    if error:
        call.excinfo = pytest.ExceptionInfo.from_exception(error)
    return (yield)
