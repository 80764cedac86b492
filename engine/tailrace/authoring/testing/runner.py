"""Finding test files, and running their tests."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tailrace import temporary
from tailrace.authoring.testing.diff import differences
from tailrace.authoring.testing.harness import Outcome, QueryHarness, compiled_for_tests
from tailrace.authoring.testing.values import ValueCodec, at
from tailrace.dataflow.graph import CompiledQuery
from tailrace.datatypes import SECOND_US, TIMESTAMP
from tailrace.errors import QueryError
from tailrace.spec.durations import duration_s
from tailrace.spec.loader import load_manifest
from tailrace.spec.suites import Expectation, Scenario, load_suite
from tailrace.storage import Storage

_TEST_FILE = re.compile(r"(.+)\.test(\.ya?ml)")


@dataclass(frozen=True)
class ScenarioResult:
    verdict: Literal["ok", "FAILED", "ERROR"]
    name: str
    details: Sequence[str] = ()


def find_suites(paths: Sequence[Path]) -> list[Path]:
    """Each path is a test file, a manifest with one beside it, or a folder to search."""
    suites: list[Path] = []
    for path in paths:
        if path.is_dir():
            found = sorted(_suites_below(path))
        else:
            beside = path.with_name(f"{path.stem}.test{path.suffix}")
            found = [each for each in (beside, path) if each.exists()][:1]
            found = [each for each in found if _TEST_FILE.fullmatch(each.name)]
        if not found:
            place = "in this folder" if path == Path() else f"at {path}"
            raise QueryError(
                f"No tests were found {place}. Those of query.yaml go in query.test.yaml."
            )
        suites += found
    return list(dict.fromkeys(suites))


def run_suite(path: Path) -> Iterator[ScenarioResult]:
    try:
        suite = load_suite(path)
        manifest = load_manifest(
            path.parent / (suite.manifest or _TEST_FILE.sub(r"\1\2", path.name))
        )
        query = compiled_for_tests(manifest, suite.schemas)
    except QueryError as error:
        yield ScenarioResult("ERROR", "no test was run", str(error).splitlines())
        return
    for test in suite.tests:
        try:
            details = _run(test, query, Storage(manifest.folder), path.resolve().parent)
            yield ScenarioResult("FAILED" if details else "ok", test.name, details)
        except QueryError as error:
            yield ScenarioResult("ERROR", test.name, str(error).splitlines())


def _suites_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if _TEST_FILE.fullmatch(name))


def _run(test: Scenario, query: CompiledQuery, storage: Storage, folder: Path) -> list[str]:
    notation, details = ValueCodec(query.spec.time_zone), list[str]()

    def check(place: str, expected: Expectation | None, outcome: Outcome) -> None:
        with at(f"{place}, expect"):
            if expected and (lines := differences(expected, outcome, query.columns, notation)):
                details.extend([f"{place}: {lines[0]}", *(f"  {line}" for line in lines[1:])])

    with at("clock"):
        now_s = notation.read(test.clock, TIMESTAMP) / SECOND_US if test.clock else time.time()
    with (
        temporary.directory("test") as scratch,
        closing(QueryHarness(query, storage, Path(scratch), folder, now_s)) as harness,
    ):
        if test.input or not test.steps:
            with at("input"):
                harness.step(test.input)
        for number, step in enumerate(test.steps, 1):
            harness.now_s += duration_s(step.wait)
            with at(place := f"step {number}"):
                outcome = harness.step(step.input)
            check(place, step.expect, outcome)
        check("at the end", test.expect, harness.so_far)
    return details
