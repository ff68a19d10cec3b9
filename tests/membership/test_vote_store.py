"""A node's votes on its host."""

import pytest

from gridnode.membership.consensus import vote_store
from gridnode.membership.messages import Votes


@pytest.mark.parametrize("kept_bytes", [0, 10, 22])
def test_a_write_that_is_cut_short_leaves_the_votes_before_it(tmp_path, monkeypatch, kept_bytes):
    monkeypatch.setattr(vote_store, "hold_for_life", lambda path: path.touch())  # so it seems dead
    own = vote_store.VoteStore(tmp_path / "state", 7, "host")
    for ballot in (1, 2):
        assert own.save(Votes(promised=(ballot, 7)))
        assert own.final_votes(7) == Votes(promised=(ballot, 7))
    latest = tmp_path / "state" / "7.votes1"
    latest.write_bytes(latest.read_bytes()[:kept_bytes])
    assert own.final_votes(7) == Votes(promised=(1, 7))
