"""What operators do to checkpoints, as checks that every durable sink must pass.

A sink's tests subclass `Mistakes`, with a fixture `output`.
"""

import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

import pytest
from tailrace.checkpoint.log import CheckpointLog
from tailrace.connectors.guard import UnknownOutput
from tailrace.driver.startup.preflight import check_takeover
from tailrace.errors import Unavailable

from tests.support.inspection import output_of
from tests.support.local import LocalQuery, Project, launch_of, run, running


@dataclass
class Output:
    sink: dict
    values: Callable[[], list[int]]
    """The column `v`, sorted."""
    empty: Callable[[], None]


def spec_of(project, output, sql="SELECT * FROM t", location=None, **checkpoint):
    checkpoint["location"] = str(location or project.checkpoint)
    return project.spec(project.source("v INT"), sql, sink=output.sink, checkpoint=checkpoint)


def feed(project, spec, *values):
    for value in values:
        project.add([{"v": value}])
        run(spec, executors=1)


def back_up(folder):
    """Returns what restores it."""
    backup = shutil.copytree(folder, folder.with_name(f"{folder.name}.backup"))
    return lambda: (shutil.rmtree(folder), shutil.copytree(backup, folder))


def advised(refusal):
    """The value for `acceptOutput` that an error gives."""
    return re.findall(r'add "(.*?)" to spec.checkpoint.acceptOutput', str(refusal.value))


def drain(query):
    """As the runner does."""
    for _ in range(3):
        with suppress(Unavailable):
            return query.drain()
        query.loop.recover()
    return query.drain()


class Mistakes:
    def test_a_restored_checkpoint_is_refused_and_the_ways_on_work(self, project, output):
        spec, old = spec_of(project, output), project.root / "old"
        feed(project, spec, 1)
        shutil.copytree(project.checkpoint, old)
        feed(project, spec, 2)
        with pytest.raises(UnknownOutput, match=r"Batch 2 of this query.* old copy"):
            feed(project, stale := spec_of(project, output, location=old), 3)
        run(spec, executors=1)
        assert output.values() == [1, 2, 3]
        output.empty()
        shutil.rmtree(old)
        run(stale, executors=1)
        assert output.values() == [1, 2, 3]

    def test_a_deleted_checkpoint_is_refused_until_the_output_is_emptied(self, project, output):
        feed(project, spec := spec_of(project, output), 1)
        shutil.rmtree(project.checkpoint)
        for again in (
            spec_of(project, output, location=project.root / "new"),
            spec_of(project, output, "SELECT * FROM t WHERE v > 0"),
            spec,
        ):
            with pytest.raises(UnknownOutput, match="from the same sources"):
                run(again)
        with pytest.raises(UnknownOutput):
            check_takeover(launch_of(spec))
        assert output.values() == [1] and not project.checkpoint.exists()
        output.empty()
        feed(project, spec, 2, 3)
        assert output.values() == [1, 2, 3]

    def test_output_that_names_no_sources_stops_only_a_new_checkpoint(self, project, output):
        """A run that starts afresh leaves what 0.2.0 did."""
        other = Project(project.root / "other")
        feed(other, running_since_before := spec_of(other, output), 100)
        project.add([{"v": 1}])
        unguarded = replace(launch_of(spec := spec_of(project, output)), starts_afresh=True)
        with closing(LocalQuery(unguarded, 1)) as query:
            query.drain()
        shutil.rmtree(project.checkpoint)
        with pytest.raises(UnknownOutput, match="did not record its sources") as refusal:
            run(spec)
        assert not project.checkpoint.exists()
        feed(other, running_since_before, 200)
        run(spec_of(project, output, acceptOutput=advised(refusal)), executors=1)
        feed(project, spec, 2)
        assert output.values() == [1, 1, 2, 100, 200]

    def test_other_queries_may_share_the_output(self, project, output):
        feed(project, spec := spec_of(project, output), 1)
        run(spec_of(project, output, "SELECT v + 10 AS v FROM t", project.root / "tens"), 1)
        other = Project(project.root / "other")
        feed(other, spec_of(other, output), 100)
        feed(project, spec, 2)
        assert output.values() == [1, 2, 11, 100]

    @pytest.mark.parametrize(
        "moment", [pytest.param("before its batch", marks=pytest.mark.long), "at its commit"]
    )
    def test_of_two_copies_that_run_at_once_one_stops(self, project, output, monkeypatch, moment):
        feed(project, spec := spec_of(project, output), 1)
        copy = shutil.copytree(project.checkpoint, project.root / "copy")
        copied, commit = spec_of(project, output, location=copy), CheckpointLog.commit

        def overtake(*arguments):
            monkeypatch.setattr(CheckpointLog, "commit", commit)
            project.add([{"v": 3}])
            drain(second)
            if arguments:
                commit(*arguments)

        with ExitStack() as stack:
            first, second = (stack.enter_context(running(each, 1)) for each in (copied, spec))
            project.add([{"v": 2}])
            if moment == "at its commit":
                monkeypatch.setattr(CheckpointLog, "commit", overtake)
            else:
                overtake()
            with pytest.raises(UnknownOutput):
                drain(first)
            project.add([{"v": 4}])
            drain(second)
        with pytest.raises(UnknownOutput):
            run(copied)
        assert output.values() == [1, 2, 3, 4]

    def test_a_savepoint_repeats_rows_only_if_that_is_accepted(self, project, output):
        def restored(name, **more):
            sql = "SELECT * FROM t WHERE v > 0"
            return spec_of(project, output, sql, project.root / name, fromSavepoint=saved, **more)

        feed(project, spec := spec_of(project, output), 1)
        output_of("savepoint", "create", project.checkpoint, "kept")
        saved = str(project.checkpoint / "savepoints/kept")
        feed(project, spec, 2)
        with pytest.raises(UnknownOutput, match="rows from after batch 1") as refusal:
            run(restored("new"))
        run(restored("new", acceptOutput=advised(refusal)), executors=1)
        feed(project, restored("new"), 3)
        with pytest.raises(UnknownOutput, match="from the same sources"):
            run(spec)
        assert output.values() == [1, 2, 2, 3]
