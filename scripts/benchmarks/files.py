"""Jobs straight from files: agreement with Python and coreutils, speed, and the caller's memory."""

import gzip
import json
import operator
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gridnode.mapreduce import MapReduceTask
from gridnode.mapreduce.examples import wordcount

from . import peers, workload
from .grid import cluster
from .report import check, figure, heading, target

_COPIES = 10
_GRIDNODE = [sys.executable, "-m", "gridnode.node"]


def _unescaped(field):
    return re.sub(r"\\(.)", lambda m: {"t": "\t", "n": "\n", "r": "\r"}.get(m[1], m[1]), field)


def _agreement(folder, text):
    packed = folder / "gcide.gz"
    packed.write_bytes(gzip.compress(text.encode("latin-1"), 1))

    def submit(*arguments):
        command = [*_GRIDNODE, "submit", *arguments, "--input", packed, "--encoding", "latin-1"]
        return subprocess.run(command, check=True, capture_output=True).stdout.decode()

    def tool(*command):
        options = {"input": text.encode("latin-1"), "env": os.environ | {"LC_ALL": "C"}}
        return subprocess.check_output(command, **options).decode("latin-1").split("\n")[:-1]

    check(json.loads(submit("wordcount", "--json")) == Counter(text.split()), "wordcount")
    found = [
        row.split("\t")[1]
        for row in submit("grep", "--param", "pattern=fish(es)?").split("\n")[:-1]
    ]
    check(list(map(_unescaped, found)) == tool("grep", "-aE", "fish(es)?"), "grep")
    check(list(map(_unescaped, submit("sort").split("\n")[:-1])) == tool("sort"), "sort")
    figure("wordcount, grep and sort of the gzip", "agree with Python and coreutils")


def _submitter_megabytes(config, path, expected):
    out = path.parent / "out"
    # Measured in the process itself: a forked child starts with its parent's peak on record.
    probe = (
        "import atexit; from gridnode.node.cli.main import main;"
        "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    )
    arguments = "submit", "wordcount", "--config", config, "--input", path, "--output", out
    status = subprocess.run(
        [sys.executable, "-c", probe, *arguments], check=True, capture_output=True
    )
    rows = [r.split("\t") for part in out.glob("part-*") for r in part.read_text().split("\n")[:-1]]
    check({_unescaped(word): int(count) for word, count in rows} == expected, "--output")
    return int(re.search(rb"VmHWM:\s*(\d+)", status.stdout)[1]) * 1024 / 1e6


def files(options):
    heading(f"Word count straight from a text file of {40 * _COPIES} MB, one run after a warm-up")
    text = "".join(workload.documents().values()).rstrip("\n") + "\n"
    expected = {word: count * _COPIES for word, count in Counter(text.split()).items()}
    with tempfile.TemporaryDirectory() as name:
        _agreement(Path(name), text)
        path, small = Path(name, "big.txt"), Path(name, "small.txt")
        path.write_text(text * _COPIES)
        small.write_text(text[: 1 << 20])

        def timed(count):
            count(small)
            began = time.perf_counter()
            result = count(path)
            seconds = time.perf_counter() - began
            check(result == expected, "the count")
            return seconds

        with cluster() as (manager, nodes):

            def on_gridnode(file):
                task = MapReduceTask(manager.read(file)).mapped_with(wordcount.mapper)
                return task.reduced_with(wordcount.reducer).execute()

            ours = timed(on_gridnode)
            config = nodes["A"].args[nodes["A"].args.index("--config") + 1]
            megabytes = _submitter_megabytes(config, path, expected)
        with peers.spark_context() as context:

            def on_spark(file):
                ones = context.textFile(str(file)).flatMap(
                    lambda line: ((w, 1) for w in line.split())
                )
                return ones.reduceByKey(operator.add).collectAsMap()

            theirs = timed(on_spark)
    figure("seconds: gridnode, spark", f"{ours:.1f}, {theirs:.1f}")
    target("times as fast as spark's textFile", theirs / ours, at_least=3.5)
    target("the submitter's peak with --output, MB", megabytes, at_most=300)
