from contextlib import nullcontext

import pytest

from tests.server.cli.terminal import Terminal


@pytest.fixture
def user(user):
    user.env |= {"TERM": "xterm", "KEEPWARM_CONTEXT": "8192", "COLUMNS": "10000"}
    for name in "NO_COLOR", "PYTHONUNBUFFERED", "INPUTRC":
        user.env.pop(name, None)
    return user


@pytest.fixture(params=["alone", "beside a server"])
def either_way(request, user):
    with nullcontext() if request.param == "alone" else user.serving() as server:
        yield server


@pytest.fixture
def terminal(user):
    opened = []

    def open_(*words):
        opened.append(Terminal(user, "chat", *words))
        return opened[-1]

    yield open_
    for one in opened:
        one.close(force=True)
