"""Incremental jobs: the first run and a rerun, beside a plain run over the same files."""

import itertools
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gridnode.mapreduce import MapReduceTask
from gridnode.mapreduce.examples import url_hits, wordcount

from . import workload
from .grid import cluster
from .report import check, figure, heading, target

_FILES, _LOG_BYTES, _URLS = 100, 10_000_000, 20_000
_AGENTS = (
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/126.0 Safari/537.36",
    "curl/8.5.0",
)
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, _URLS + 1)))


def _log(rng, size):
    """In the Combined Log Format. Also how often each URL is in it."""
    lines, hits = [], Counter()
    while size > 0:
        for rank in rng.choices(range(_URLS), cum_weights=_ZIPF, k=100):
            url, bits = f"/articles/{rank % 97}/{rank}.html", rng.getrandbits(32)
            when = f"{bits % 28 + 1:02}/Mar/2026:{bits % 24:02}:{bits % 59:02}:{bits % 53:02} +0000"
            client = f"10.{bits >> 24}.{bits >> 16 & 255}.{bits >> 8 & 255}"
            line = f'{client} - - [{when}] "GET {url} HTTP/1.1" 200 {bits % 50_000} "-"'
            lines.append(f'{line} "{_AGENTS[bits % 3]}"\n')
            hits[url] += 1
            size -= len(lines[-1])
    return "".join(lines), hits


def _texts():
    """Stretches of the dictionary, no two of which begin alike."""
    text = "".join(workload.documents().values())

    def stretch(rng, size):
        start = rng.randrange(len(text) - size)
        part = text[start : text.index("\n", start + size - 100) + 1]
        return part, Counter(part.split())

    return stretch


class _Files:
    def __init__(self, folder, make, size):
        self.folder, self._make, self._size = folder, make, size
        self._rng, self._counts = random.Random(1), {}
        self.expected = Counter()
        folder.mkdir()
        for number in range(_FILES):
            self._write(number, "w")

    def _write(self, number, mode):
        text, counts = self._make(self._rng, self._size)
        with (self.folder / f"{number:03}.log").open(mode) as file:
            file.write(text)
        if mode == "w":
            self.expected -= self._counts.pop(number, Counter())
        self._counts[number] = self._counts.get(number, Counter()) + counts
        self.expected += counts

    def change(self):
        self._write(self._rng.randrange(_FILES), "w")

    def append(self):
        self._write(self._rng.randrange(_FILES), "a")


def _measure(manager, job, files, kept, runs):
    """The medians of the seconds, and of each round's ratios to its plain run."""

    def timed(is_incremental):
        began = time.perf_counter()
        task = MapReduceTask(manager.read(files.folder)).mapped_with(job.mapper)
        result = task.reduced_with(job.reducer).incremental(is_incremental, folder=kept).execute()
        seconds = time.perf_counter() - began
        check(result == files.expected, "the counts")
        return seconds

    timed(True)
    rounds = []
    for _ in range(runs):
        shutil.rmtree(kept)
        times = [timed(False), timed(True)]
        for edit in (files.change, files.append):
            edit()
            times.append(timed(True))
        rounds.append(times)
    seconds = [statistics.median(each) for each in zip(*rounds, strict=True)]
    figure("seconds: plain, first, 1% changed, 1% appended", ", ".join(f"{s:.2f}" for s in seconds))
    figure("kept, MB", round(sum(path.stat().st_size for path in kept.glob("*/*")) / 1e6))
    return [statistics.median(times[n] / times[0] for times in rounds) for n in (1, 2, 3)]


def _from_cron(files, kept):
    """With the start of a temporary cluster."""

    def timed(*more):
        command = [sys.executable, "-m", "gridnode.node", "submit", "url_hits", "--json"]
        began = time.perf_counter()
        subprocess.run([*command, "--input", files.folder, *more], check=True, capture_output=True)
        return time.perf_counter() - began

    incremental = "--incremental", "--incremental-dir", kept
    plain, _ = timed(), timed(*incremental)
    files.change()
    figure("seconds of `submit`: plain, 1% changed", f"{plain:.2f}, {timed(*incremental):.2f}")


def reruns(options):
    heading("url_hits over 1 GB of logs in 100 files")
    with tempfile.TemporaryDirectory() as name:
        files, kept = _Files(Path(name, "logs"), _log, _LOG_BYTES), Path(name, "kept")
        with cluster() as (manager, _):
            first, changed, appended = _measure(manager, url_hits, files, kept, options.runs)
        target("the first run, as a multiple of a plain one", first, at_most=1.15)
        target("times as fast with 1% changed", 1 / changed, at_least=10)
        target("times as fast with 1% appended", 1 / appended, at_least=10)
        _from_cron(files, kept)
    heading("Word count over 400 MB of text in 100 files")
    with tempfile.TemporaryDirectory() as name, cluster() as (manager, _):
        files, kept = _Files(Path(name, "texts"), _texts(), 4_000_000), Path(name, "kept")
        first, changed, _ = _measure(manager, wordcount, files, kept, options.runs)
    figure("the first run as a multiple; times as fast", f"{first:.2f}; {1 / changed:.1f}")
