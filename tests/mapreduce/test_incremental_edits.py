"""Random edits to a project, its files, its cluster and what is kept, with a rerun after each.

Each must give a fresh local run's answer and counters, and reuse all that no edit has touched.
"""

import gzip
import itertools
import json
import os
import random

import pytest

SEEDS = range(int(os.environ.get("EDIT_SEEDS", 1)))
WORDS = ["ant", "Bee", "cow", "doe", "eel", "fox", "gnu", "hen", "ibis", "jay"]

MAIN = """
import json, sys
from dataclasses import dataclass
from gridnode.mapreduce import *
from gridnode.node import CacheManager
import helper
{padding}
helper.SETTINGS["suffix"] = {suffix!r}
SHORTEST = {shortest}

@dataclass(frozen=True)
class Weight:
    grams: int

def words_of(line):
    task = current_task()
    if line.startswith("bad"):
        raise ValueError(line)
    task.counter("lines").increment()
    stop = task.file("stop.txt").read_text().split()
    return [helper.clean(w) for w in line.split() if len(w) >= SHORTEST and w not in stop]

def count(place, line):
    for word in words_of(line):
        yield word, current_task().params["weight"]

def index(place, line):
    for word in words_of(line):
        yield word, (place, Weight({grams}))

def jobs(runner, incremental):
    def configured(job):
        job = job.with_params(weight={weight}).add_cache_file("stop.txt").skip_bad_records(99)
        job = job.incremental(incremental, verbose=True)
        return job.partitions({partitions}) if incremental else job

    logs, sales = (runner.read(name, split_size=150) for name in ("logs", "sales"))
    prices = runner.read("prices.csv", types={{"price": float}})
    task = MapReduceTask(logs).mapped_with(count).reduced_with(Sum()).combined_with(Sum())
    yield configured(task), lambda job: job.execute()
    task = MapReduceTask(logs).mapped_with(index)
    task.reduced_with(lambda _, found: sorted((*at, w.grams) for at, w in found)[:{later}])
    yield configured(task), lambda job: job.execute()
    yield configured(logs.flat_map(words_of).sort()), lambda job: job.to_list()[:{later}]
    joined = sales.join(prices, "item", how="left").group_by("shop")
    totals = joined.aggregate(n=Count(), sum=Sum("price")).sort("shop").limit({later})
    yield configured(totals), lambda job: job.to_list()

def outcomes(runner, incremental):
    for job, run in jobs(runner, incremental):
        result = run(job)
        exact = ["lines", "gridnode.map_input_records", "gridnode.skipped_records"]
        counters = [job.counters[name] for name in exact]
        skipped = sorted((each.key, each.reason) for each in job.skipped)
        mapped, reused = (job.counters[f"gridnode.splits_{{n}}"] for n in ("mapped", "reused"))
        yield [result, counters, skipped], mapped, reused

with CacheManager(workers=2) if {is_temporary} else CacheManager.connect() as manager:
    rerun = list(outcomes(manager, True))
print(json.dumps([rerun, [each[0] for each in outcomes(LocalRunner(), False)]]))
"""
HELPER = """
import deeper
SETTINGS = {{"suffix": ""}}

def clean(word):
    return deeper.fold(word)[:{cut}] + SETTINGS["suffix"]
"""
# What each setting of the code may be, and the jobs whose first stage it changes.
CODE = {
    "suffix": (["", "s"], {0, 1, 2, 3}),  # the user's modules count for every job
    "cut": ([9, 2, 3], {0, 1, 2, 3}),
    "fold": (["lower", "upper"], {0, 1, 2, 3}),
    "weight": ([1, 2, 0.1], {0, 1, 2, 3}),
    "stop": (["ant", "cow", "eel"], {0, 1, 2, 3}),
    "shortest": ([0, 4], {0, 1, 2}),
    "grams": ([1, 2], {1}),
    "later": ([1000, 2, 3], set()),
    "partitions": ([1, 2, 5], set()),
    "padding": (["", "\n\n# a remark\n"], set()),
    "is_temporary": ([False, False, True], set()),
}


class Project:
    def __init__(self, cluster, rng):
        self.cluster, self.rng, self.folder = cluster, rng, cluster.folder
        self.code = {name: values[0] for name, (values, _) in CODE.items()}
        self.memos = cluster.home() / "gridnode" / "incremental"
        self.names = iter(f"N{number}" for number in itertools.count())
        self.unedited = rng.sample(list(CODE), len(CODE))
        self.edit_prices()
        for kind in ("logs", "sales") * 3:
            self.add_file(kind)

    def _lines(self, kind, count):
        rng = self.rng
        if kind == "sales":
            return "".join(f"{rng.choice('xyz')},{rng.choice(WORDS)}\n" for _ in range(count))
        lines = (" ".join(rng.choices(WORDS, k=rng.randrange(5))) for _ in range(count))
        return "".join(f"{'bad ' * (rng.random() < 0.01)}{line}\n" for line in lines)

    def _some_file(self, pattern="*.???"):
        files = [path for kind in ("logs", "sales") for path in (self.folder / kind).glob(pattern)]
        return self.rng.choice(sorted(files))

    # Each edit returns, for each job, the most splits that it may cost.

    def add_file(self, kind=None):
        kind = kind or self.rng.choice(["logs", "sales"])
        suffix = "log" if kind == "logs" else "csv"
        path = self.folder / kind / f"{self.rng.randrange(10**6)}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        content = ("shop,item\n" * (kind == "sales") + self._lines(kind, 40)).encode()
        if len(list(path.parent.iterdir())) > 1 and self.rng.random() < 0.3:
            path, content = path.with_name(f"{path.name}.gz"), gzip.compress(content)
        path.write_bytes(content)
        return self._cost(path, len(content) // 150 + 1)

    def _cost(self, path, splits):
        return [splits] * 3 + [0] if path.parent.name == "logs" else [0, 0, 0, splits]

    def append(self):
        path = self._some_file()
        with path.open("a") as file:
            return self._cost(path, file.write(self._lines(path.parent.name, 12)) // 150 + 2)

    def overwrite_in_place(self):
        """Its size and time stay as they were."""
        path = self._some_file()
        before, content = path.stat(), path.read_text()
        path.write_text(content.replace(*self.rng.sample(["ant", "cow", "doe", "eel"], 2), 1))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return self._cost(path, 1)

    def remove_line(self):
        path = self._some_file()
        lines = path.read_text().splitlines(keepends=True)
        del lines[self.rng.randrange(1, len(lines))]
        path.write_text("".join(lines))
        return self._cost(path, path.stat().st_size // 150 + 1)

    def remove_file(self):
        if len(list((path := self._some_file()).parent.glob("*.???"))) > 1:
            path.unlink()
        return [0] * 4

    def rename(self):
        """Only the index sees the path, and the reports of skipped records."""
        path = self._some_file()
        bad, splits = path.read_text().count("bad"), path.stat().st_size // 150 + 1
        path.rename(path.with_stem(f"{path.stem}-1"))
        return [bad, splits, bad, 0] if path.parent.name == "logs" else [0] * 4

    def edit_prices(self):
        rows = (f"{word},{self.rng.randrange(99) / 10}\n" for word in self.rng.sample(WORDS, 8))
        (self.folder / "prices.csv").write_text("item,price\n" + "".join(rows))
        return [0, 0, 0, 1000]

    def edit_code(self):
        name = self.unedited.pop()
        values, jobs = CODE[name]
        self.code[name] = self.rng.choice([each for each in values if each != self.code[name]])
        return [1000 * (job in jobs) for job in range(4)]

    def damage(self):
        paths = self.rng.sample(sorted(self.memos.iterdir()), 6)
        contents = [path.read_bytes() for path in paths]
        flipped = bytearray(contents[0])
        flipped[self.rng.randrange(len(flipped))] ^= 1 << self.rng.randrange(8)
        cut = contents[1][: self.rng.randrange(len(contents[1]))]
        for path, content in zip(
            paths, [flipped, cut, b"", contents[4], contents[3]], strict=False
        ):
            path.write_bytes(content)
        paths[5].unlink()
        return [12] * 4  # two splits may be alike

    def change_cluster(self):
        nodes, choice = self.cluster.nodes, self.rng.random()
        if choice < 0.3:
            self.cluster.restart_all()
        elif choice < 0.7 and len(nodes) > 1:
            nodes.pop(self.rng.choice(list(nodes))).kill()
        else:
            self.cluster.start(next(self.names))
        self.cluster.wait(len(nodes))
        return [0] * 4

    def run(self):
        write, code = self.cluster.write, self.code
        write("helper.py", HELPER.format(**code))
        write("deeper.py", f"def fold(word):\n    return word.{code['fold']}()\n")
        write("stop.txt", code["stop"])
        done = self.cluster.script(MAIN.format(**code), "main.py")
        self.told = [line for line in done.stderr.splitlines() if line.startswith("reusing")]
        return json.loads(done.stdout)


EDITS = [
    *(Project.add_file, Project.append, Project.overwrite_in_place, Project.remove_line),
    *(Project.remove_file, Project.rename, Project.edit_prices),
    *(Project.damage, Project.change_cluster),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_rerun_is_exact_and_costs_what_changed(cluster, seed, monkeypatch):
    # Python would take an edit within one second, and of one size, for no edit.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    rng = random.Random(seed)
    cluster.form("AB")
    project, costs, story = Project(cluster, rng), [1000] * 4, []
    # No two edits of the code come in one step, where one might hide that the other went unnoticed.
    steps = [[Project.edit_code] for _ in CODE] + [[] for _ in range(3)]
    for edit in [*EDITS, *rng.sample(EDITS, 4)]:
        rng.choice(steps).append(edit)
    for edits in [[], *rng.sample(steps, len(steps))]:
        story.append([edit.__name__ for edit in edits])
        if len(story) > 1:
            costs = [sum(each) for each in zip([0] * 4, *(e(project) for e in edits), strict=True)]
        rerun, fresh = project.run()
        assert [outcome for outcome, _, _ in rerun] == fresh, story
        for (_, mapped, reused), most in zip(rerun, costs, strict=True):
            assert mapped <= most and mapped + reused > 0, (story[-2:], project.told)
