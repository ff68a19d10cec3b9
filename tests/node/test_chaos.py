from harness.chaos import run_chaos


def test_a_short_run(tmp_path, lan):
    tally = run_chaos(tmp_path, lan, count=7, seed=1, is_persistent=False)
    assert tally["faults"] == 7 and tally["operations"] > 100 and tally["exact jobs"] > 1


def test_a_short_run_with_restarts_of_all_nodes(tmp_path, lan):
    tally = run_chaos(tmp_path, lan, count=2, seed=1, is_persistent=True)
    assert tally["faults"] == 2 and tally["acknowledged writes found"] > 20
