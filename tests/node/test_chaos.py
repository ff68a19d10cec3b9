from harness.chaos import run_chaos


def test_a_short_run(tmp_path, lan):
    tally = run_chaos(tmp_path, lan, count=7, seed=1)
    assert tally["faults"] == 7 and tally["operations"] > 100 and tally["exact jobs"] > 1
