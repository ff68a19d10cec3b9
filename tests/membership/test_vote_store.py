"""A node's votes on its host."""

import pytest

from gridnode.membership.consensus import vote_store
from gridnode.membership.messages import Votes


@pytest.mark.parametrize("copy", ["votes0", "votes1"])
@pytest.mark.parametrize("kept_bytes", [0, 10, 22])
def test_the_last_votes_outlive_damage_to_either_copy(tmp_path, monkeypatch, copy, kept_bytes):
    monkeypatch.setattr(vote_store, "hold_for_life", lambda path: path.touch())  # so it seems dead
    own = vote_store.VoteStore(tmp_path / "state", 7, "host")
    for ballot in (1, 2):
        assert own.save(Votes(promised=(ballot, 7)))
        assert own.final_votes(7) == Votes(promised=(ballot, 7))
    damaged = tmp_path / "state" / f"7.{copy}"
    damaged.write_bytes(damaged.read_bytes()[:kept_bytes])
    assert own.final_votes(7) == Votes(promised=(2, 7))
