"""Count, index and a tiny job, on every engine."""

import json
import subprocess
import sys
import time

from . import peers, plot, workload
from .report import check, figure, heading, target


def gridnode(documents):
    from . import grid  # on the clock, as each peer's own import is

    return grid.gridnode(documents)


ENGINES = {
    engine.__name__: engine
    for engine in (gridnode, peers.loop, peers.pool, peers.spark, peers.dask, peers.ray)
}
_TINY_RUNS = 201


def _measure_engine(name, runs):
    documents = workload.documents()
    began = time.perf_counter()
    with ENGINES[name](documents) as jobs:
        row = {"start and load": {"seconds": time.perf_counter() - began, "checksums": []}}
        for job, run in jobs.items():
            row[job] = workload.measure(run, _TINY_RUNS if job == "tiny" else runs)
    print(json.dumps(row))


def jobs(options):
    heading("Jobs on two workers, in seconds")
    rows = {}
    for name in ENGINES:
        # A process each, so that no engine runs beside another's leftovers.
        command = [sys.executable, "-P", "-m", __name__, name, str(options.runs)]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        rows[name] = json.loads(output.splitlines()[-1])
    for name, row in rows.items():
        for job, result in row.items():
            for checksum in result["checksums"]:
                expected = rows["loop"][job.split()[0].rstrip(",")]["checksums"][0]
                check(checksum == expected, f"{job} on {name}")
            figure(f"{name}: {job}", f"{result['seconds']:.4f}")
    seconds = {name: {job: r["seconds"] for job, r in row.items()} for name, row in rows.items()}
    ours, others = seconds["gridnode"], {n: row for n, row in seconds.items() if n != "gridnode"}

    def versus(job, peer, at_least):
        ratio = others[peer][job.removesuffix(" with Sum")] / ours[job]
        target(f"{job}: times as fast as {peer}", ratio, at_least=at_least)

    versus("count", "spark", 2.3)
    for peer, at_least in (("dask", 1.5), ("ray", 1.5), ("loop", 1), ("pool", 1)):
        versus("count with Sum", peer, at_least)
    for peer in others:
        versus("index", peer, 2.4 if peer == "spark" else 1.2)
    versus("tiny", "ray", 1.2)
    versus("start and load", "dask", 1)
    if options.plot:
        plot.draw(seconds, options.plot)


def scaling(options):
    heading("Ten times the input")
    seconds = []
    for copies in (1, 10):
        documents = workload.documents(copies)
        expected = workload.checksum(workload.count_words(documents.items()).items())
        with gridnode(documents) as runs:
            result = workload.measure(runs["count"], options.runs)
        check(all(checksum == expected for checksum in result["checksums"]), "count")
        seconds.append(result["seconds"])
        figure(f"count over {40 * copies} MB, seconds", f"{seconds[-1]:.2f}")
    target("times as long", seconds[1] / seconds[0], at_most=12)


if __name__ == "__main__":
    _measure_engine(sys.argv[1], int(sys.argv[2]))
