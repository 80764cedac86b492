import bz2
import gzip
import lzma
import os
import random
import shutil
from contextlib import suppress

import pyarrow as pa
import pytest
from tailrace import QueryError
from tailrace.connectors.files import marks, rotation, splits, tails, unfinished

from tests.support.local import Clock, run, running
from tests.unit.test_files_source import append, crash_after_planning, values

FORMS = {"json": b'{"v": %d}\n', "csv": b'%d,"a\nb"\n', "text": b"%d\n"}
PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def lines(*numbers):
    return b"".join(FORMS["json"] % n for n in numbers)


def spec_for(project, path="", format_name="json"):
    schema = None if format_name == "text" else "v INT"
    given = project.source(schema, format=format_name, files={"path": f"{project.inbox}/{path}"})
    return project.spec(given, f"SELECT {'v' if schema else 'int(value)'} FROM t")


def copy_and_truncate(path, name):
    shutil.copyfile(path, path.with_name(name))
    os.truncate(path, 0)


def pack(path):
    path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


class Writer:
    """A program that logs, and logrotate. Each `yield` is a moment at which a query may look."""

    def __init__(self, path, format_name, chance):
        self.path, self.chance, self.count = path, chance, 0
        self.form, self.header = FORMS[format_name], b"v,s\n" * (format_name == "csv")
        self.is_stopping = False
        path.write_bytes(self.header)

    def steps(self):
        while not self.is_stopping:
            yield from self.chance.choice([self.write] * 3 + [self.rename, self.truncate])()

    def line(self):
        self.count += 1
        line = self.form % self.count
        cut = self.chance.randrange(len(line))
        return line[:cut], line[cut:]

    def write(self):
        for half in self.line():
            append(self.path, half)
            yield

    def rename(self):
        yield from self.shift()
        first, second = self.line()
        append(self.path, first)
        self.path.rename(self.numbered(1))
        self.path.write_bytes(self.header)
        yield
        append(self.numbered(1), second)
        yield
        yield from self.perhaps_pack(1)

    def truncate(self):
        yield from self.shift()
        content = self.path.read_bytes()
        for size in (len(content) // 2, len(content)):
            self.numbered(1).write_bytes(content[:size])
            yield
        os.truncate(self.path, 0)
        yield
        append(self.path, self.header)
        yield from self.perhaps_pack(1)

    def shift(self):
        yield from self.perhaps_pack(1)
        for number in range(len(list(self.path.parent.iterdir())), 0, -1):
            for ending in ("", *PACKERS):
                with suppress(FileNotFoundError):
                    self.numbered(number, ending).rename(self.numbered(number + 1, ending))
        yield

    def perhaps_pack(self, number):
        plain = self.numbered(number)
        if plain.exists() and self.chance.random() < 0.4:
            ending = self.chance.choice(list(PACKERS))
            packed = PACKERS[ending](plain.read_bytes())
            for size in (len(packed) // 2, len(packed)):
                self.numbered(number, ending).write_bytes(packed[:size])
                yield
            plain.unlink()
            yield

    def numbered(self, number, ending=""):
        return self.path.with_name(f"{self.path.name}.{number}{ending}")


class Crash(Exception):
    pass


@pytest.mark.parametrize("seed", range(9))
def test_half_lines_rotation_and_crashes_lose_and_repeat_nothing(project, monkeypatch, seed):
    monkeypatch.setattr(marks, "_RECENT_MARKS", 4)
    monkeypatch.setattr(marks, "_MAX_SEGMENTS", 2)
    monkeypatch.setattr(splits, "SMALLEST_SHARE_BYTES", 1)
    for module, wait in [
        (unfinished, "QUIET_S"),
        (unfinished, "COMPRESSED_QUIET_S"),
        (rotation, "TRUNCATION_WAIT_S"),
    ]:
        monkeypatch.setattr(module, wait, 3600)
    chance, format_name = random.Random(seed), list(FORMS)[seed % 3]
    writer = Writer(project.inbox / chance.choice(["app.log", "events"]), format_name, chance)
    spec = spec_for(project, ["", writer.path.name, "*[gs]"][seed // 3 % 3], format_name)
    spec["sources"][0]["files"] |= {"maxFilesPerTrigger": chance.choice([1, 9])}
    steps, seen = writer.steps(), []

    def write(most):
        for _ in range(chance.randint(0, most)):
            next(steps)

    def disturbed(*args):
        write(6)
        if chance.random() < 0.2:
            raise Crash
        return run_batch(*args)

    for _ in range(4):
        with suppress(Crash), running(spec) as query:
            run_batch, query.pool.compute = query.pool.compute, disturbed
            for _ in range(8):
                write(3)
                query.loop.step()
        seen += values(query)
        write(20)
    writer.is_stopping = True
    list(steps)
    assert sorted(seen + values(run(spec))) == list(range(1, writer.count + 1))
    assert project.dead_letters() == []


def test_a_planned_tail_outlives_truncation_and_its_log_is_cleaned_away(project, monkeypatch):
    monkeypatch.setattr(tails, "BATCH_BYTES", 20)
    spec, path = spec_for(project), project.add(lines(1), "events")
    run(spec)
    assert not (project.checkpoint / "tails").exists()
    append(path, lines(2))
    crash_after_planning(spec)
    path.write_bytes(lines(*range(3, 13)))
    query = run(spec)
    assert values(query) == list(range(2, 13))
    assert max(batch.rows.num_rows for batch in query.batches) == 3
    assert len(list((project.checkpoint / "tails/t").iterdir())) == 1


@pytest.mark.parametrize("path", ["", "app.log"])
@pytest.mark.parametrize("copy", ["app.log-20240301", "app-2024-03-01.log", "app.1.log"])
def test_lines_read_between_the_copy_and_the_truncation_are_not_repeated(project, path, copy):
    log = project.add(lines(1), "app.log")
    with running(spec_for(project, path)) as query:
        query.drain()
        append(log, lines(2))
        shutil.copyfile(log, log.with_name(copy))
        append(log, lines(3))
        query.drain()
        log.write_bytes(lines(4))
        assert values(query.drain()) == [1, 2, 3, 4]
    assert query.warnings == ""


def test_distinct_files_with_equal_content_are_each_read(project):
    clock = Clock()
    with running(spec_for(project), clock=clock) as query:
        for name in ("data.json", "data-1.json", "data-2.json", "other.json.gz", "data.json.1"):
            project.add(gzip.compress(lines(1)) if name.endswith(".gz") else lines(1), name)
            query.drain()
        assert values(query) == [1] * 4
        clock.ahead_s = rotation.TRUNCATION_WAIT_S + 1
        assert values(query.drain()) == [1] * 5
        pack(project.inbox / "data-2.json")
        (project.inbox / "data-1.json").unlink()
        project.add(lines(1), "data-3.json")
        assert values(query.drain()) == [1] * 6


def test_a_truncated_log_that_says_the_same_again_is_read_again(project):
    log = project.add(lines(1), "app.log")
    with running(spec_for(project)) as query:
        for number in range(3):
            query.drain()
            copy_and_truncate(log, f"app.log.{number}")
            query.drain()
            append(log, lines(1))
        assert values(query.drain()) == [1] * 4


def test_only_what_was_rotated_from_the_path_is_read_beside_it(project):
    os.utime(project.add(lines(-1), "app.log.1"), (1, 1))
    log, clock = project.add(lines(1), "app.log"), Clock()
    with running(spec_for(project, "app.log"), clock=clock) as query:
        query.drain()
        project.add(lines(-2), "app-2.log")
        project.add(lines(-3), "other.log.1")
        shutil.copyfile(log, log.with_name("app.log.20240301"))
        clock.ahead_s = rotation.TRUNCATION_WAIT_S + 1
        query.drain()
        append(log.rename(log.with_name("anything")), lines(2))
        project.add(lines(3), "app.log")
        assert values(query.drain()) == [1, 2, 3]


def test_the_hole_that_a_writer_leaves_after_truncation_is_skipped(project):
    log = project.inbox / "app.log"
    with log.open("wb", buffering=0) as file, running(spec_for(project)) as query:
        for number in range(3):
            file.write(lines(2 * number))
            query.drain()
            file.write(lines(2 * number + 1))
            copy_and_truncate(log, f"app.log.{number}")
        assert values(query.drain()) == list(range(6))


def test_half_a_line_waits_longer_in_a_file_that_grows(project):
    log, clock = project.add(b"1\n", "app.log"), Clock()
    with running(spec_for(project, "", "text"), clock=clock) as query:
        query.drain()
        append(log, b"2\n3")
        clock.ahead_s = unfinished.QUIET_S + 1
        assert values(query.drain()) == [1, 2]
        clock.ahead_s = unfinished.GROWING_QUIET_S + 1
        assert values(query.drain()) == [1, 2, 3]


def rotate(log, target, *, by_copy=False):
    """With 5 lines read, 5 more rotated away, and 2 in the new log."""
    append(log, lines(*range(5, 10)))
    target.parent.mkdir(exist_ok=True)
    if by_copy or target.suffix in (*PACKERS, ".zip"):
        target.write_bytes(PACKERS.get(target.suffix, bytes)(log.read_bytes()))
    else:
        log.rename(target)
    if not by_copy:
        log.unlink(missing_ok=True)
    log.write_bytes(lines(10, 11))


@pytest.mark.parametrize("by_copy", [False, True])
@pytest.mark.parametrize(
    ("path", "name"),
    [
        *(("app.log", f"app.log.1{ending}") for ending in PACKERS),
        ("", "app.log-20240301.xz"),
        ("", "old/app.log.1"),
        ("", "old/app.log.1.bz2"),
    ],
)
def test_a_log_that_is_rotated_while_the_query_is_stopped_is_read(project, path, name, by_copy):
    log, spec = project.add(lines(*range(5)), "app.log"), spec_for(project, path)
    run(spec)
    rotate(log, project.inbox / name, by_copy=by_copy)
    assert values(run(spec)) == list(range(5, 12))


@pytest.mark.parametrize("by_copy", [False, True])
@pytest.mark.parametrize("way", ["put back", "go on"])
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("app.log", "in/old/app.log.1"),
        ("app.log", "archive/app.log.1.xz"),
        ("app.log", "in/app.log.1.zip"),
        ("app.log", "archive/unlike"),
        ("events.json", "archive/events.json"),
    ],
)
def test_lines_that_are_rotated_out_of_reach_stop_the_query(project, name, target, way, by_copy):
    log, spec = project.add(lines(*range(5)), name), spec_for(project, name)
    run(spec)
    rotate(log, project.root / target, by_copy=by_copy)
    with pytest.raises(QueryError, match=rf"{name} was (rotated to|replaced).*failOnDataLoss"):
        run(spec)
    if way == "put back":
        (project.root / target).unlink()
        project.add(lines(*range(10)), f"{name}.1")
    else:
        spec["sources"][0]["files"]["failOnDataLoss"] = False
    assert values(run(spec)) == list(range(5 if way == "put back" else 10, 12))


def test_a_log_that_was_read_to_its_end_may_go_to_another_folder(project):
    log, spec = project.add(lines(1), "app.log"), spec_for(project)
    run(spec)
    log.rename(project.root / "app.log.1")
    project.add(lines(2), "app.log")
    assert values(run(spec)) == [2]


def test_a_file_that_is_unpacked_and_packed_again_is_read_once(project):
    packed, spec = project.add(gzip.compress(lines(1, 2), mtime=1), "a.json.gz"), spec_for(project)
    run(spec)
    plain = project.add(lines(1, 2, 3), "a.json")
    packed.unlink()
    assert values(run(spec)) == [3]
    pack(plain)
    plain.unlink()
    assert values(run(spec)) == []
