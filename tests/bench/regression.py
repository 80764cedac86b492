"""This checkout beside another version of Tailrace, run by run. See docs/performance.md."""

import argparse
import statistics
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.bench import report
from tests.bench.suite import EXTRAS, SIZES, WORKLOADS, Suite
from tests.bench.trial import Engine

PARTS = list(dict.fromkeys([*WORKLOADS, *EXTRAS]))


def compare(trials, rounds):
    """Each version's median, and the median of the rounds' ratios. They take turns to go first."""
    results = {name: [] for name in trials}
    for number in range(rounds):
        for name in sorted(trials, reverse=number % 2 == 1):
            results[name].append(trials[name]())
    if len(answers := {run["answer"] for runs in results.values() for run in runs}) > 1:
        sys.exit(f"The answers differ: {answers}")
    before, now = ([run.get("bytes") or run["seconds"] for run in results[n]] for n in trials)
    ratios = [ours / theirs for ours, theirs in zip(now, before, strict=True)]
    return [statistics.median(each) for each in (before, now, ratios)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment that has the other version")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    given = parser.parse_args()
    sizes = {name: round(size * given.scale) for name, size in SIZES.items()}
    pythons = {"before": given.python, "now": sys.executable}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        suite = stack.enter_context(Suite(folder, {}, None, sizes=sizes, repeats=1, timeout_s=120))
        engines = {n: stack.enter_context(Engine("Tailrace", python=p)) for n, p in pythons.items()}
        print(report.table(["Seconds, or bytes", "Before", "Now", "Now / before"], []))
        for part in given.only:
            if part in ("cold", "memory"):
                measure = suite.cold_start if part == "cold" else suite.peak_memory
                trials = {n: partial(measure, "Tailrace", python=p) for n, p in pythons.items()}
            elif part == "small":
                trials = {n: partial(suite.small_batches, each) for n, each in engines.items()}
            else:
                trials = {n: partial(suite.throughput, each, part) for n, each in engines.items()}
            before, now, ratio = compare(trials, given.rounds)
            print(f"| {part} | {before:.3g} | {now:.3g} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
