"""Cross the public API's operations with disturbances, and compare each outcome with a dict."""

import argparse
import sys
import tempfile

from .run import PAIRS, rounds, started


def main():
    parser = argparse.ArgumentParser(prog="scripts/disturb", description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="of disturbances")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operation", choices=sorted({pair[0] for pair in PAIRS}))
    parser.add_argument("--disturbance", choices=sorted({pair[1] for pair in PAIRS}))
    parser.add_argument("--persistence", action="store_true")
    options = parser.parse_args()
    pairs = [
        (operation, disturbance)
        for operation, disturbance in PAIRS
        if options.operation in (None, operation) and options.disturbance in (None, disturbance)
    ]
    with tempfile.TemporaryDirectory() as folder, started(folder, options.persistence) as run:
        tally = rounds(run, options.count, options.seed, pairs, lambda v: print(v, flush=True))
    for name, count in sorted(tally.items()):
        print(f"{count:>7,} {name}")
    sys.exit(tally["violations"] > 0 or tally["disturbances"] < options.count)


if __name__ == "__main__":
    main()
