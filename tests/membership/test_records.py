"""A node's votes on its host."""

import pytest

from gridnode.membership import records
from gridnode.membership.messages import Record


@pytest.mark.parametrize("kept_bytes", [0, 10, 22])
def test_a_write_that_is_cut_short_leaves_the_record_before_it(tmp_path, monkeypatch, kept_bytes):
    monkeypatch.setattr(records, "hold_for_life", lambda path: path.touch())  # so it seems dead
    own = records.HostRecords(tmp_path / "state", 7, "host")
    for ballot in (1, 2):
        assert own.save(Record(promised=(ballot, 7)))
        assert own.last_word(7) == Record(promised=(ballot, 7))
    latest = tmp_path / "state" / "7.record1"
    latest.write_bytes(latest.read_bytes()[:kept_bytes])
    assert own.last_word(7) == Record(promised=(1, 7))
