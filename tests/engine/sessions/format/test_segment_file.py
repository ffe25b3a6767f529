"""A segment in either format: damage stops where it is, and shortening leaves no trace."""

import io
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepwarm.engine.sessions.format import container, segment_file
from keepwarm.engine.sessions.format.container import DamagedError, NewerFormatError
from keepwarm.engine.sessions.format.disk import open_entry
from keepwarm.engine.sessions.format.names import ROOT, Segment, pack_tokens
from keepwarm.engine.sessions.format.segment_file import SegmentFile
from tests.engine.sessions.faults import Disk

ROW, TOKENS = 16, list(range(7001, 7011))
ROWS = b"".join(b"row of tok %5d" % token for token in TOKENS)
SMALL_BLOCKS = mock.patch.object(container, "BLOCK_SIZE", 3 * ROW)


def encoded(version):
    if version == 2:
        return b"".join(segment_file.encode("id", TOKENS, memoryview(bytearray(ROWS))))
    blocks = (ROWS[first * ROW :][: count * ROW] for first, count in container.spans(10, ROW))
    return b"".join(container.encode("id", TOKENS, ROW, blocks))


def read(data, identity="id"):
    """The tokens that are sound and have sound rows, which must be the right ones."""
    try:
        file, rows = SegmentFile(io.BytesIO(data), identity), memoryview(bytearray(len(ROWS)))
        tokens = file.tokens()
        count = file.read_rows(0, len(tokens), rows) if file.row_size == ROW else 0
    except (DamagedError, NewerFormatError):
        return 0
    assert (tokens[:count], rows[: count * ROW]) == (TOKENS[:count], ROWS[: count * ROW])
    return count


@SMALL_BLOCKS
@settings(max_examples=500)
@given(st.sampled_from([1, 2]), st.integers(0, 400), st.binary(max_size=8), st.integers(0, 400))
def test_a_reader_gives_right_rows_or_fewer(version, at, junk, removed):
    data = encoded(version)
    read(data[:at] + junk + data[at + removed :])
    assert (read(data), read(data, "another id")) == (10, 0)


@SMALL_BLOCKS
@pytest.mark.parametrize(("version", "sound"), [(1, 6), (2, 7)])
def test_the_rows_before_damage_are_kept(version, sound):
    assert read(encoded(version).replace(b"tok  7008", b"tok  7000")) == sound


@SMALL_BLOCKS
@pytest.mark.parametrize("version", [1, 2])
def test_shortening_erases_the_rest_even_for_a_reader_that_knew_it(version):
    data = io.BytesIO(encoded(version))
    earlier = SegmentFile(data, "id")
    for length in 8, 6, 4, 1:
        SegmentFile(data, "id").shorten(length)
        assert read(data.getvalue()) == length
        assert earlier.read_rows(0, 10, memoryview(bytearray(len(ROWS)))) == length
        for token in TOKENS[length:]:
            assert pack_tokens([token]) not in data.getvalue()
            assert b"%d" % token not in data.getvalue()


@SMALL_BLOCKS
def test_shortening_gives_no_new_checksum_to_damaged_rows():
    data = io.BytesIO(encoded(1).replace(b"tok  7004", b"tok  7000"))
    with pytest.raises(DamagedError):
        SegmentFile(data, "id").shorten(5)


def test_a_segment_is_found_though_it_is_renamed_while_it_is_looked_for(tmp_path):
    segment = Segment.of(ROOT, TOKENS, 0, 10, "1" * 16)
    old, new = (tmp_path / segment._replace(length=length).name for length in (9, 8))
    old.write_bytes(b"content")

    def rename_before_opening(name, path):
        if (name, path) == ("open", str(old)):
            old.rename(new)

    (disk := Disk(tmp_path)).on_call = rename_before_opening
    with disk.in_use(), open_entry(tmp_path, segment) as file:
        assert file.read() == b"content"
