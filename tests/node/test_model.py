"""A short run of `scripts/disturb`, and the steps at which a commit is most exposed."""

import pytest

from model.caller import Failed
from model.checker import fault_in
from model.disturbances import DISTURBANCES
from model.run import PAIRS, rounds, started


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with started(tmp_path_factory.mktemp("model")) as shared:
        yield shared


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_a_short_run(run, disturbance):
    count = 2 if disturbance in ("frozen node", "restart") else 4
    pairs = [pair for pair in PAIRS if pair[1] == disturbance]
    assert rounds(run, count, seed=1, pairs=pairs)["disturbances"] == count


@pytest.mark.parametrize("operation", ["store_in replace", "store_in append"])
@pytest.mark.parametrize(
    ("disturbance", "error"),
    [
        ("timeout", "JobTimeoutError"),
        ("Ctrl-C", "KeyboardInterrupt"),
        ("cancel", "JobCancelledError"),
    ],
)
def test_a_job_that_is_stopped_as_it_commits_has_done_all_or_nothing(
    run, operation, disturbance, error
):
    early = run.play(1, operation, disturbance, ("caller gets MayStore", 1))
    assert early.outcome.kind == error and early.after == early.before
    late = run.play(2, operation, disturbance, ("node sends JobDone", 1))
    assert late.was_disturbed and late.outcome is None and late.after != late.before


@pytest.mark.parametrize("operation", ["store_in append", "load replace"])
@pytest.mark.parametrize("disturbance", ["killed master", "killed caller"])
def test_the_cluster_finishes_a_commit_whoever_dies(run, operation, disturbance):
    answer = "JobDone" if operation.startswith("store_in") else "Filled"
    round_ = run.play(1, operation, disturbance, (f"node sends {answer}", 1))
    assert round_.was_disturbed and round_.after["target"] != round_.before["target"]
    assert round_.outcome == (None if disturbance == "killed master" else Failed("killed"))


@pytest.mark.parametrize(
    ("outcome", "target", "fault"),
    [
        (None, {1: 1, 2: 2}, None),
        (None, {1: 1}, "it left a wrong state"),
        (5, {1: 1, 2: 2}, "the result is wrong"),
        (Failed("JobTimeoutError"), {}, None),
        (Failed("JobTimeoutError"), {1: 1, 2: 2}, "it failed, and yet took effect"),
        (Failed("NoQuorumError"), {}, "nothing explains the error"),
        (Failed("killed"), {1: 1, 2: 2}, None),
        (Failed("killed"), {2: 2}, "it took effect in part"),
    ],
)
def test_the_checker(outcome, target, fault):
    assert fault == fault_in(
        outcome,
        {"target": target},
        before={"target": {}},
        kind="job",
        operate=lambda state: state["target"].update({1: 1, 2: 2}),
        disturb=lambda state: None,
        explained=("JobTimeoutError", "killed"),
        is_restart=False,
    )
