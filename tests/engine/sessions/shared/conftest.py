import itertools

import pytest

from keepwarm.engine.sessions.cache import shared
from keepwarm.engine.sessions.format import segment_file
from keepwarm.engine.sessions.shared import records
from tests.engine.sessions.shared.replica import Replica, folder_store
from tests.fake import PART, SPECS


@pytest.fixture(autouse=True)
def steady(monkeypatch):
    """No request gives up on the store, unless a test says so. Pieces have 16 rows."""
    monkeypatch.setattr(shared, "PATIENCE", 30.0)
    monkeypatch.setattr(records, "PAUSES", (0,))
    monkeypatch.setattr(segment_file, "FILE_SIZE", 16 * 2 * PART)


@pytest.fixture(params=SPECS)
def kind(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def replica(tmp_path, store):
    """One with an empty disk or, given `state`, one that starts again."""
    numbers = itertools.count()

    def start(kind="dense", state=None, **options):
        state = state or tmp_path / f"state{next(numbers)}"
        return Replica(kind, state, folder_store(store), **options)

    return start
