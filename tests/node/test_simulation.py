import contextlib
import re
from collections import Counter

import pytest

from gridnode.node.replication.messages import Forward
from gridnode.transport.errors import MemoryFullError
from simulator.bugs import BUGS
from simulator.clients import Session
from simulator.durable_bugs import DURABLE_BUGS
from simulator.history import Event, is_linearizable
from simulator.lasting_run import LASTING_FAULTS
from simulator.live_bugs import LIVE_BUGS
from simulator.seeds import FIRST_DURABLE, FIRST_LIVE, run_seed
from simulator.world import Violation, World

SEEDS = range(200)

# The least that those seeds must reach: about a third of what they do.
REACH = {
    "operations": 6000,
    "faults": 800,
    "exact jobs": 100,
    "exact scans of several fills": 20,
    "transfers of several parts, with writes meanwhile": 100,
    "pages that a scan went on from": 600,
    "pages with blocks": 600,
    "reads at once": 300,
    "scans across a change of primaries": 40,
    "entries seen to expire": 80,
    "copies with the right lifespan left": 50,
    **{f"commands: {name}": 15 for name in ("Create", "Remove", "Clear", "AcceptLoss")},
    **{f"commands: CommitFill to {how}": 7 for how in ("replace", "add", "overwrite")},
    "commands: DeclareDead": 5,
    "refusals for a full node": 150,
    "refusals for a full disk": 15,
    "rests with copies that fit nowhere": 1,
    "merges among faults": 15,
    "runs with a merge broken off": 1,
    "merged keys found in their cache": 800,
    "merged keys found among the conflicts": 80,
    "crashes before saving a vote": 20,
    "crashes between saving and sending one": 15,
    "crashes of a proposer in mid-ballot": 10,
    "views with two proposers": 30,
    **{f"progress despite {fault}": 10 for fault in LASTING_FAULTS},
}

DURABLE_SEEDS = range(FIRST_DURABLE, FIRST_DURABLE + 80)
DURABLE_REACH = {
    "durable operations": 3000,
    "restarts of all nodes": 30,
    **{f"commits {fate} in a crash": 3 for fate in ("lost", "torn", "kept")},
    **{f"{harm} folders": 1 for harm in ("damaged", "wiped", "copied")},
    "failed syncs": 3,
    "slots that recalled a former holder": 1,
    "power cuts in a merge": 2,
    "slots caught up from a log on disk": 400,
}

LIVE_SEEDS = range(FIRST_LIVE, FIRST_LIVE + 63)
LIVE_REACH = {
    "increments that were sent again": 50,
    "mirrors that equal their caches": 20,
    "full caches within their bounds": 5,
    "watches that could not be resumed": 10,
    **{f"watched: {kind}": 8 for kind in ("put", "remove", "expire", "evict", "clear")},
}

# What each bug is reported as, and the seeds to try first. Any change to the protocols can make
# those stale, which costs only time: `scripts/simulate --plant BUG --seeds 1000` shows new ones.
CATCHES = {
    "ack_before_backup": ("linearizable", 3),
    "no_retry_deduplication": ("linearizable", 1),
    "mixed_attempts": ("a job gave", 23),
    "first_setback_ends_job": ("unjustified error", 1, 5),
    "plan_is_never_sent_again": ("unjustified error", 252),
    "one_lost_holder_ends_job": ("unjustified error", 1, 4),
    "appends_show_early": ("a scan found", 53),
    "appends_are_not_moved_in": ("a scan found", 4),
    "no_wait_for_leases": ("has a lease", 236),
    "endless_leases": ("has a lease|linearizable", 17),
    "votes_before_saving": ("has not saved", 0),
    "transfers_skip_a_part": ("copies of slot|linearizable", 4),
    "pages_overlap": ("a key twice", 1, 4),
    "scans_end_early": ("scanned is not linearizable", 1, 64),
    "expires_early": ("expiring is not linearizable", 3),
    "expiries_keep_the_primarys_clock": ("wrong lifespan", 3),
    "expiry_is_not_logged": ("after its lifespan", 20),
    "compaction_revives_dead_rows": ("linearizable|copies of slot|miscounts", 5),
    "older_blocks_win": ("linearizable|copies of slot", 1),
    "blocks_leave_loose_entries": ("linearizable|copies of slot|a key twice", 0),
    "reads_at_once_what_is_unstable": ("linearizable", 703),
    "no_sweep": ("after its lifespan", 20, 24),
    "commands_await_no_laggards": ("not found at|changed is not linearizable", 2, 13),
    "clears_keep_entries": ("changed is not linearizable", 13),
    "overwriting_only_adds": ("changed is not linearizable", 2),
    "losses_look_empty": ("linearizable", 1),
    "declaring_dead_does_nothing": ("still awaited", 41),
    "memory_stays_full": ("no owner was full", 26, 36),
    "disks_stay_full": ("no disk was full", 36),
    "stores_what_it_refuses": ("linearizable", 16, 26),
    "takes_what_does_not_fit": ("past its limit", 6, 16),
    "room_that_comes_is_not_used": ("has room", 36, 106),
    "conflicts_are_dropped": ("after a merge", 9, 18),
    "unmerged_keys_look_absent": ("amid merges", 19),
    "suspects_are_never_excluded": ("no progress", 7, 37),
}
DURABLE_CATCHES = {
    "backups_ack_before_the_sync": ("linearizable", 17),
    "primaries_answer_before_the_sync": ("linearizable", 53),
    "a_stale_node_founds": ("founded another", 71),
    "a_restarted_node_votes_twice": ("a second view", 55),
    "a_restarted_node_forgets_its_vote": ("takes back a vote", 6),
    "copies_count_as_originals": ("linearizable|a second view", 217),
    "a_short_log_is_trusted": ("linearizable", 276),
    "damaged_blocks_are_served": ("linearizable|copies of slot", 1489),
    "damage_is_never_reported": ("was given up|no stable view", 252),
    "damage_is_reported_twice": ("reports damage to its whole copy", 34),
    "checkpoints_let_their_blocks_go": ("was given up", 6),
    "any_former_holder_will_do": ("linearizable", 54),
}
LIVE_CATCHES = {
    "increments_apply_again": ("linearizable|tells twice", 3),
    "watches_tell_what_is_unstable": ("watch", 24),
    "refills_are_only_clears": ("mirror|missed a write|not there", 4),
    "snapshots_leave_the_history_behind": ("nothing explains", 17),
    "a_clear_waits_for_no_other_segment": ("watch", 32),
    "initial_entries_come_twice": ("tells twice|not there|out of order", 35),
    "primaries_count_only_their_own": ("a full cache", 8),
}
FIRST_SEEDS = dict.fromkeys(DURABLE_BUGS, FIRST_DURABLE) | dict.fromkeys(LIVE_BUGS, FIRST_LIVE)
ALL_BUGS = BUGS | DURABLE_BUGS | LIVE_BUGS


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("seeds", "reach"), [(SEEDS, REACH), (DURABLE_SEEDS, DURABLE_REACH), (LIVE_SEEDS, LIVE_REACH)]
)
def test_seeds(seeds, reach):
    tally = Counter()
    for seed in seeds:
        try:
            tally += run_seed(seed)
        except Violation as violation:
            pytest.fail(f"{violation}; see: scripts/simulate --replay {seed}")
    assert {name: tally[name] for name, least in reach.items() if tally[name] < least} == {}


def test_a_node_that_missed_the_last_view_goes_on_once_all_of_its_own_are_declared_dead():
    trace = []
    run_seed(2009714, trace.append)
    assert any("the operator declares" in line for line in trace)


def test_a_leaving_node_brings_its_keys_once_its_dead_cluster_is_declared_so():
    trace = []
    run_seed(1058, trace.append)
    assert any("the operator declares" in line for line in trace)


@pytest.mark.parametrize("seed", [4, 6, 7, 8, 13, *DURABLE_SEEDS[:4], *LIVE_SEEDS[:4]])
def test_a_seed_replays_exactly(seed):
    first, second = [], []
    run_seed(seed, first.append)
    run_seed(seed, second.append)
    assert first == second and len(first) > 50


@pytest.mark.timeout(600)
@pytest.mark.parametrize("bug", ALL_BUGS)
def test_a_planted_bug_is_caught(bug):
    report, *likely = (CATCHES | DURABLE_CATCHES | LIVE_CATCHES)[bug]
    with contextlib.ExitStack() as stack:
        for patch in ALL_BUGS[bug]():
            stack.enter_context(patch)
        for seed in dict.fromkeys([*likely, *range(1000)]):
            try:
                run_seed(seed + FIRST_SEEDS.get(bug, 0))
            except Violation as violation:
                if re.search(report, str(violation)):
                    return
            except Exception:  # the bug may also break a node or a check outright
                continue
    pytest.fail(f"no seed reports it as {report!r}")


def test_the_checker_is_not_held_up_by_doubtful_puts_that_nobody_read():
    history = [*(Event("put", 0, value) for value in range(60)), Event("put", 1, 99, None, True, 2)]
    assert is_linearizable([*history, Event("get", 3, result=7, ended=4)])
    assert not is_linearizable([*history, Event("get", 3, result=None, ended=4)])


def test_the_checker_tells_a_stale_read_from_a_concurrent_one():
    put = Event("put", 0, 1, result=None, ended=2)
    assert is_linearizable([put, Event("get", 1, result=None, ended=3)])
    assert not is_linearizable([put, Event("get", 3, result=None, ended=4)])
    reads = [Event("get", 5, result=1, ended=6), Event("get", 7, result=None, ended=8)]
    assert is_linearizable([Event("put", 0, 1), reads[0]])
    assert not is_linearizable([Event("put", 0, 1), *reads])


@pytest.mark.parametrize("seed", range(5))
def test_one_caller_wins_when_the_primary_dies_before_replying(seed):
    world = World(seed)
    nodes = world.cluster(3, machine="one")
    first, second = Session(world), Session(world)
    primary, backup = (
        world.nodes[n] for n in nodes[0].standing.view.placement.holders[first.segment("k")]
    )
    (other,) = set(nodes) - {primary, backup}

    def dies_instead_of_replying(sender, receiver, message):
        if sender is primary and type(message).__name__ == "Outcome":
            world.stop(primary)
        return primary.state == "crashed" and sender is primary

    world.drop_if = dies_instead_of_replying
    assert first.do(other, "swap", "k", 1) is True
    assert primary.state == "crashed"
    assert second.do(other, "swap", "k", 2) is False
    assert second.do(backup, "get", "k") == 1


def test_a_late_duplicate_of_a_refused_write_is_not_applied():
    world = World(owners=1, segments=1)
    world.memory_limit = 100
    nodes, session, forwards = world.cluster(2), Session(world), []
    primary = world.nodes[nodes[0].standing.view.primaries[0]]
    (other,) = set(nodes) - {primary}
    session.do(other, "put", "first", 1)
    world.watch(Forward, lambda _, forward: forwards.append(forward))
    with pytest.raises(MemoryFullError):
        session.do(other, "put", "second", 2)
    assert Session(world).do(other, "remove", "first")
    primary.deliver(other, forwards[0])
    assert session.do(other, "get", "second") is None
