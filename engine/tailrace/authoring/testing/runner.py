"""Finding test files, and running their tests."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

from tailrace import temporary
from tailrace.authoring.testing.diff import differences
from tailrace.authoring.testing.harness import Outcome, QueryHarness, compiled_for_tests
from tailrace.authoring.testing.values import ValueCodec, at, name_among
from tailrace.datatypes import SECOND_US, TIMESTAMP
from tailrace.driver.startup.launch import Launch
from tailrace.driver.startup.user_code import require_installed
from tailrace.errors import QueryError
from tailrace.spec.durations import duration_s
from tailrace.spec.loader import Manifest, load_manifest, validated_as
from tailrace.spec.manifest import Spec
from tailrace.spec.suites import Expectation, Scenario, Suite, load_suite
from tailrace.storage import Storage

_TEST_FILE = re.compile(r"(.+)\.test(\.ya?ml)")


@dataclass(frozen=True)
class ScenarioResult:
    verdict: Literal["ok", "FAILED", "ERROR"]
    name: str
    details: Sequence[str] = ()


def find_suites(paths: Sequence[Path]) -> list[Path]:
    """Each path is a test file, a manifest or job with one beside it, or a folder to search."""
    suites: list[Path] = []
    for path in paths:
        if path.is_dir():
            found = sorted(_suites_below(path))
        else:
            suffix = ".yaml" if path.suffix == ".py" else path.suffix
            beside = path.with_name(f"{path.stem}.test{suffix}")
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
        suite, folder = load_suite(path), path.resolve().parent
        manifest = _subject(suite, path)
        if not manifest.spec.python:
            query, storage = compiled_for_tests(manifest, suite.schemas), Storage(manifest.folder)
            launch = Launch(name=manifest.name, query=query, storage=storage, checkpoint="")
            yield from _results(suite, {launch.name: launch}, folder)
            return
        if suite.schemas:
            raise QueryError("schemas: a job gives its own. Remove them from the test file.")
        require_installed(manifest.spec)
        # Finding a job's queries patches the whole process.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield from pool.submit(_job_results, suite, manifest, folder).result()
    except QueryError as error:
        yield _none_run(error)


def _subject(suite: Suite, path: Path) -> Manifest:
    manifest = path.parent / (suite.manifest or _TEST_FILE.sub(r"\1\2", path.name))
    job = path.parent / (suite.job or manifest.with_suffix(".py").name)
    is_job = suite.job or suite.args or (job.exists() and not manifest.exists())
    if suite.manifest or not is_job:
        return load_manifest(manifest)
    python = {"file": str(job.resolve()), "args": suite.args}
    return Manifest(job.stem, validated_as(Spec, {"python": python}, "job"), path.resolve().parent)


def _job_results(suite: Suite, manifest: Manifest, folder: Path) -> list[ScenarioResult]:
    from tailrace.authoring.testing.jobs import queries_of

    try:
        return list(_results(suite, queries_of(manifest), folder))
    except QueryError as error:
        return [_none_run(error)]


def _none_run(error: QueryError) -> ScenarioResult:
    return ScenarioResult("ERROR", "no test was run", str(error).splitlines())


def _results(suite: Suite, queries: Mapping[str, Launch], folder: Path) -> Iterator[ScenarioResult]:
    for test in suite.tests:
        try:
            if not test.query and len(queries) > 1:
                raise QueryError(f"say which query it tests: {', '.join(queries)}.")
            name = name_among(test.query or min(queries), list(queries), "query")
            details = _run(test, queries[name], folder)
            yield ScenarioResult("FAILED" if details else "ok", test.name, details)
        except QueryError as error:
            yield ScenarioResult("ERROR", test.name, str(error).splitlines())


def _suites_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if _TEST_FILE.fullmatch(name))


def _run(test: Scenario, launch: Launch, folder: Path) -> list[str]:
    query = launch.query
    notation, details = ValueCodec(query.spec.time_zone), list[str]()

    def check(place: str, expected: Expectation | None, outcome: Outcome) -> None:
        with at(f"{place}, expect"):
            if expected and (lines := differences(expected, outcome, query.columns, notation)):
                details.extend([f"{place}: {lines[0]}", *(f"  {line}" for line in lines[1:])])

    with at("clock"):
        now_s = notation.read(test.clock, TIMESTAMP) / SECOND_US if test.clock else time.time()
    with (
        temporary.directory("test") as scratch,
        closing(QueryHarness(launch, Path(scratch), folder, now_s)) as harness,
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
