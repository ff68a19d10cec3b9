"""Plant sampled mutants of Cosmic Ray's one at a time, and list those that no test kills."""

import argparse
import ast
import difflib
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

_ROOT = Path(__file__).parents[1]
_PACKAGES = "mapreduce", "membership", "node", "transport"
_FILES = [
    *(f"membership/consensus/{n}.py" for n in ("acceptor", "agreement", "lease", "proposer")),
    "membership/consensus/quorum.py",
    "membership/liveness/deaths.py",
    *(f"node/replication/{n}.py" for n in ("backup", "lease_wait", "primary", "progress")),
    *(f"node/replication/{n}.py" for n in ("replicator", "transfer", "writes")),
    "node/storage/replica.py",
]
# The quickest first: a mutant meets a stage only if it has survived the last.
_SCRIPTED = "consensus", "leases", "replication", "primary", "agreement_runs"
_SIMULATED = "scenarios", "merges"
_PYTEST = ["-m", "pytest", "-xq", "--noconftest", "-p", "no:cacheprovider"]
_STAGES = {
    "scripted races": [*_PYTEST, *(f"tests/membership/test_{name}.py" for name in _SCRIPTED)],
    "simulated scenarios": [*_PYTEST, *(f"tests/membership/test_{n}.py" for n in _SIMULATED)],
    "seeds": ["-c", "from simulator.seeds import run_seed as run; [*map(run, range(40))]"],
}
_TIMEOUT_S = 60


class Mutant(NamedTuple):
    file: str
    line: int
    operator: object
    occurrence: int

    def source(self):
        return mutate_code((_ROOT / self.file).read_text(), self.operator, self.occurrence)

    def change(self):
        old, new = (_ROOT / self.file).read_text().splitlines(), self.source().splitlines()
        return "\n".join(list(difflib.unified_diff(old, new, n=0, lineterm=""))[3:])


def _without_effect(source):
    """The spans of annotations and assertions."""
    for node in ast.walk(ast.parse(source)):
        spans = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        spans.append(node if isinstance(node, ast.Assert) else None)
        for span in filter(None, spans):
            yield (span.lineno, span.col_offset), (span.end_lineno, span.end_col_offset)


def _places(file):
    """The mutants of each place. An operator such as `-` has a dozen, and `and` only one."""
    source, places = (_ROOT / file).read_text(), defaultdict(list)
    nodes, skipped = list(ast_nodes(get_ast(source))), list(_without_effect(source))
    for kind in map(plugins.get_operator, sorted(plugins.operator_names())):
        if kind.arguments():
            continue
        operator = kind()
        spans = [span for node in nodes for span in operator.mutation_positions(node)]
        for occurrence, (start, end) in enumerate(spans):
            if not any(first <= start and end <= last for first, last in skipped):
                places[start, end].append(Mutant(file, start[0], operator, occurrence))
    return [mutants for _, mutants in sorted(places.items())]


def _fate(mutant):
    with tempfile.TemporaryDirectory() as folder:
        for package in _PACKAGES:
            shutil.copytree(_ROOT / package, Path(folder, "gridnode", package))
        if mutant:
            Path(folder, "gridnode", mutant.file).write_text(mutant.source())
        path = f"{folder}:{_ROOT / 'tests'}"
        variables = os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        for stage, arguments in _STAGES.items():
            command = [sys.executable, "-P", *arguments]
            try:
                subprocess.run(
                    command, env=variables, capture_output=True, timeout=_TIMEOUT_S, check=True
                )
            except subprocess.SubprocessError:
                return f"killed by {stage}"
    return "survived"


def main():
    parser = argparse.ArgumentParser(prog="scripts/mutate", description=__doc__)
    parser.add_argument("--count", type=int, default=300, help="how many (default: 300)")
    parser.add_argument("--seed", type=int, default=0, help="of the sample")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="these of the sample")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    chooser, places = random.Random(options.seed), [p for file in _FILES for p in _places(file)]
    sample = [chooser.choice(p) for p in chooser.sample(places, min(options.count, len(places)))]
    if (fate := _fate(None)) != "survived":
        sys.exit(f"the code as it stands is {fate}")
    numbers, fates = options.only or range(len(sample)), Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        for n, fate in zip(numbers, pool.map(_fate, [sample[n] for n in numbers]), strict=True):
            fates[fate] += 1
            if fate == "survived":
                print(f"{n}: {sample[n].file}:{sample[n].line}\n{sample[n].change()}", flush=True)
    print(f"\nof {len(numbers)} mutants, from {len(places)} places:")
    for fate, count in fates.most_common():
        print(f"{count:>5} {fate}")


main()
