import gzip
import json
import os
import random
from dataclasses import replace

import pytest
from tailrace import QueryError
from tailrace.checkpoint.records import Position
from tailrace.connectors.files import marks, unfinished
from tailrace.connectors.files.folder_scan import FolderScanner
from tailrace.connectors.files.source import FilesSource
from tailrace.driver import cap
from tailrace.executor import batch, shuffle
from tailrace.formats import lines
from tailrace.operators.aggregate import Aggregation
from tailrace.state import budget
from tailrace.storage.local import LocalStore

from tests.support.local import Clock, run, running


def rows(*values):
    return [{"v": value} for value in values]


def values(query):
    return [value for (value,) in query.rows()]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def spec(project):
    return project.spec(project.source("v INT"))


def test_f12_equal_older_and_earlier_named_files_are_each_read_once(project, spec):
    seen = []
    for name, value, modified in [("m", 1, 500), ("n", 2, 500), ("a", 3, 500), ("b", 4, 1)]:
        os.utime(project.add(rows(value), name), (modified, modified))
        seen += values(run(spec))
    assert seen == [1, 2, 3, 4]
    assert run(spec).batches == []


def crash_after_planning(spec):
    with running(spec) as query, pytest.raises(ZeroDivisionError):
        query.pool.submit = lambda *_: lambda _: 1 / 0
        query.loop.step()


@pytest.mark.parametrize("change", [lambda p: p.unlink(), lambda p: p.write_text('{"v": 7}\n')])
def test_f12_a_planned_range_that_is_gone_is_an_error_with_a_way_on(project, spec, change):
    path = project.add(rows(1))
    project.add(rows(2))
    crash_after_planning(spec)
    change(path)
    with pytest.raises(QueryError, match=f"{path} vanished or changed.*failOnDataLoss"):
        run(spec)
    spec["sources"][0]["files"]["failOnDataLoss"] = False
    query = run(spec)
    assert query.progress.totals.skipped == 1
    assert values(query) == ([2, 7] if path.exists() else [2])


def test_a_replay_reads_only_what_was_planned(project, spec):
    path = project.add(rows(1))
    crash_after_planning(spec)
    append(path, b'{"v": 2}\n')
    assert [b.rows.to_pylist() for b in run(spec).batches] == [rows(1), rows(2)]


def test_f11_every_batch_is_capped_and_rows_pass_in_pieces(project, spec, monkeypatch):
    monkeypatch.setattr(cap, "FIRST_BYTES", 1 << 20)
    monkeypatch.setattr(budget, "_LARGEST_BATCH_BYTES", 3 << 20)
    monkeypatch.setattr(batch, "_GATHER_BYTES", 1)
    project.add(b"".join(b'{"v": %d, "pad": "%s"}\n' % (n, b"x" * 80) for n in range(200_000)))
    query = run(spec)
    sizes = [each.progress.input_bytes for each in query.batches]
    assert sizes[0] < (2 << 20) + 200
    assert max(sizes) < (6 << 20) + 200
    assert query.table()["v"].to_pylist() == list(range(200_000))


def test_the_cap_follows_the_measured_rate():
    facts = {"taken": 10 << 20, "most": 256 << 20, "was_capped": True}
    assert cap.next_cap(10 << 20, duration_s=0.5, **facts) == 20 << 20
    assert cap.next_cap(10 << 20, duration_s=0.001, **facts) == 40 << 20
    assert cap.next_cap(10 << 20, duration_s=60, **facts) == 5 << 20
    assert cap.next_cap(10 << 20, duration_s=1.1, **facts) == 10 << 20
    uncapped = facts | {"was_capped": False}
    assert cap.next_cap(10 << 20, duration_s=60, **uncapped) == 10 << 20
    assert cap.next_cap(10 << 20, duration_s=1, **uncapped | {"most": 2 << 20}) == 2 << 20


def test_a_half_written_line_waits(project, spec):
    path = project.add(b'{"v": 1}\n{"v": 2')
    with running(spec) as query:
        assert values(query.drain()) == [1]
        append(path, b'3}\n{"v": 4}')
        assert values(query.drain()) == [1, 4, 23]
    assert query.progress.totals.bad_records == 0


def test_an_unended_last_line_is_read_once_the_file_is_quiet(project):
    text, clock = {"name": "t", "files": {"path": str(project.inbox)}}, Clock()
    project.add(b"one\ntwo")
    with running(project.spec(text), clock=clock) as query:
        assert values(query.drain()) == ["one"]
        clock.ahead_s = unfinished.QUIET_S + 1
        assert values(query.drain()) == ["one", "two"]


def test_touching_and_renaming_add_nothing_but_copies_and_links_do(project, spec):
    path = project.add(rows(1), "app.log")
    with running(spec) as query:
        query.drain()
        os.utime(path, (1, 1))
        query.drain()
        append(path, b'{"v": 2}\n')
        rotated = path.rename(project.inbox / "app.log.1")
        project.add(rows(3), "app.log")
        assert values(query.drain()) == [1, 2, 3]
        (project.inbox / "link").hardlink_to(rotated)
        project.add(rows(3), "copy")
        assert values(query.drain()) == [1, 1, 2, 2, 3, 3]


def test_a_new_file_with_a_deleted_files_content_is_new(project, spec):
    with running(spec) as query:
        for number in range(5):
            path = project.add(rows(1))
            os.utime(path, (number, number))
            query.drain()
            path.unlink()
    assert values(query) == [1] * 5


def test_a_gzip_file_waits_until_it_is_whole(project, spec):
    packed = gzip.compress(b'{"v": 1}\n{"v": 2}\n')
    path = project.add(packed[:-6], "a.json.gz")
    with running(spec) as query:
        assert values(query.drain()) == []
        append(path, packed[-6:])
        assert values(query.drain()) == [1, 2]


@pytest.mark.parametrize(("name", "cause"), [("a.gz", "not a whole gzip"), ("a.zip", "compressed")])
def test_an_unreadable_file_is_named_and_can_be_removed(project, spec, name, cause):
    path = project.add(b"\x1f\x8b nonsense\n", name)
    project.add(rows(1))
    spec["trigger"] = {"availableNow": True}
    with pytest.raises(QueryError, match=f"{name} is {cause}"):
        run(spec)
    path.unlink()
    assert values(run(spec)) == [1]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", [1, 2, 3, 4]),
        ("*.json", [1]),
        ("**/*.json", [1, 3, 4]),
        ("day=*/[a-c].json", [3]),
        ("{a.json,b.txt}", [1, 2]),
        ("day=?", [3, 4]),
        ("b.txt", [2]),
    ],
)
def test_folders_globs_and_single_files(project, spec, path, expected):
    names = ["a.json", "b.txt", "day=1/c.json", "day=2/d.json", ".e.json", "_tmp/f.json", "_DONE"]
    for value, name in enumerate(names, 1):
        project.add(rows(value), name)
    spec["sources"][0]["files"]["path"] = f"{project.inbox}/{path}"
    assert values(run(spec)) == expected


def test_commits_stay_small_however_many_files_were_read(project, spec, monkeypatch):
    monkeypatch.setattr(marks, "_RECENT_MARKS", 5)
    monkeypatch.setattr(marks, "_MAX_SEGMENTS", 3)
    chance, seen = random.Random(0), []
    for round_number in range(13):
        paths = [project.add(rows(round_number * 4 + n)) for n in range(4)]
        seen += values(run(spec))
        chance.choice(paths).unlink()
    assert seen == list(range(52))
    newest = max((project.checkpoint / "commits").iterdir())
    position = json.loads(newest.read_bytes().partition(b"\n")[2])["positions"]["t"]
    assert len(position["value"]["marks"]) < 5
    assert len(position["blobs"]) <= 3


def test_a_missing_folder_is_refused_with_a_suggestion(project, spec):
    spec["sources"][0]["files"]["path"] = f"{project.root}/inn"
    with pytest.raises(QueryError, match=r"sources\[0\].files.path: .*Did you mean in\?"):
        run(spec)
    assert not project.checkpoint.exists()


def test_a_query_may_not_read_what_it_writes(project, spec):
    spec["sink"] = {"files": {"path": str(project.inbox / "out")}}
    with pytest.raises(QueryError, match="would read its own files"):
        run(spec)


def test_partition_folders_give_columns(project):
    project.add(b"v\n1\n", "day=2024-03-01/Shop=a%2Fb/part.csv")
    project.add(b"v\n2\n", "day=__HIVE_DEFAULT_PARTITION__/Shop=c/part.csv")
    source = project.source("v INT, shop STRING, day DATE", format="csv")
    query = run(project.spec(source, "SELECT v, shop, string(day) FROM t"))
    assert query.rows() == [(1, "a/b", "2024-03-01"), (2, "c", None)]


def test_partition_folders_give_columns_to_text(project):
    project.add(b"a\nb\n", "n=1/part.txt")
    spec = project.spec(project.source("value STRING, n INT", format="text"))
    assert run(spec).rows() == [("a", 1), ("b", 1)]
    project.add(b"c\nd\n", "n=2/part.txt")
    assert run(spec | {"sql": "SELECT n FROM t"}).rows() == [(2,), (2,)]
    project.add(b"e\n", "part.txt")
    with pytest.raises(QueryError, match="below no folder n=VALUE"):
        run(spec)


def test_a_file_that_is_rotated_after_planning_is_found(project, spec):
    path = project.add(rows(1), "app.log")
    crash_after_planning(spec)
    path.rename(project.inbox / "app.log.1")
    project.add(rows(2), "app.log")
    assert values(run(spec)) == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_any_appends_renames_and_restarts_read_each_line_once(project, spec, seed):
    chance, written, seen = random.Random(seed), [], []
    spec["sources"][0]["files"]["maxFilesPerTrigger"] = 1
    for _ in range(6):
        with running(spec) as query:
            for _ in range(8):
                path, other = (project.inbox / name for name in chance.sample("abcd", 2))
                if path.exists() and not other.exists() and chance.random() < 0.5:
                    path.rename(other)
                else:
                    written.append(len(written))
                    append(path, b'{"v": %d}\n' % written[-1])
                if chance.random() < 0.4:
                    query.loop.step()
        seen += values(query)
    assert sorted(seen + values(run(spec))) == written


def test_a_rotated_files_successor_is_new_even_if_it_starts_alike(project, spec):
    path = project.add(rows(1), "app.log")
    run(spec)
    path.rename(project.inbox / "app.log.1")
    project.add(rows(1, 2), "app.log")
    assert values(run(spec)) == [1, 2]


def test_a_newline_that_comes_late_adds_no_row(project):
    spec = project.spec(
        {"name": "t", "files": {"path": str(project.inbox)}}, trigger={"once": True}
    )
    path = project.add(b"one")
    run(spec)
    append(path, b"\r\ntwo\n")
    assert values(run(spec)) == ["two"]


def test_a_growing_csv_file_waits_for_its_header_and_its_closing_quote(project):
    path = project.add(b"Report\n", "a.csv")
    with running(project.spec(project.source("v INT, s STRING", format="csv"))) as query:
        for more in (b'v,s\n1,"a\n', b'2,b"\n'):
            query.drain()
            append(path, more)
        assert query.drain().rows() == [(1, "a\n2,b")]


def test_a_member_added_to_a_gzip_file_is_read(project):
    spec = project.spec(project.source("v INT", format="csv"))
    path = project.add(gzip.compress(b"v\n1\n"), "a.csv.gz")
    run(spec)
    append(path, gzip.compress(b"2\n"))
    assert values(run(spec)) == [2]


def test_f11_partial_aggregates_are_merged_as_a_large_file_is_read(project, monkeypatch):
    monkeypatch.setattr(batch, "_GATHER_BYTES", 1)
    monkeypatch.setattr(shuffle, "_CONDENSE_BYTES", 1)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2000)
    project.add(gzip.compress(b"".join(b'{"v": %d}\n' % (n % 100) for n in range(20_000))), "a.gz")
    spec = project.spec(
        project.source("v INT"), "SELECT count(*) FROM t GROUP BY v", outputMode="update"
    )
    arriving, merge = [], Aggregation.run

    def counting(self, passes, *rest):
        [inputs] = passes
        arriving.append(len(inputs[0]))
        return merge(self, [inputs], *rest)

    monkeypatch.setattr(Aggregation, "run", counting)
    assert values(run(spec, executors=1)) == [200] * 100
    assert arriving[0] <= 300


def test_a_file_that_is_saved_anew_with_more_lines_gives_only_those(project, spec):
    """Each save frees an inode, which the next new file is likely to take."""
    seen = []
    for count in range(1, 6):
        project.add(rows(*range(count)), "saved.json")
        project.add(rows(100 + count))
        seen += values(run(spec))
    assert sorted(seen) == [*range(5), *range(101, 106)]


def test_repeated_listings_find_what_a_fresh_one_does(project):
    chance, store = random.Random(1), LocalStore(str(project.inbox))
    scanner, versions = FolderScanner(store, lambda folder: True), {}
    read = marks.Marks(store, Position(value={"marks": []}))
    paths = [project.inbox / folder / name for folder in ("", "x") for name in "abcdefgh"]
    for _ in range(200):
        for path in chance.sample(paths, chance.randrange(3)):
            path.parent.mkdir(exist_ok=True)
            if path.is_dir():
                path.rmdir()
            elif chance.random() < 0.6:
                append(path, b"line\n")
            elif not path.exists():
                path.mkdir()
            elif not (other := chance.choice(paths)).exists() and other.parent.exists():
                path.rename(other)
            else:
                path.unlink()
        listing = scanner.entries()
        assert sorted(listing, key=str) == sorted(store.entries(), key=str)
        assert read.changed(listing) == [e for e in listing if versions.get(e.key) != e.version]
        for entry in chance.sample(listing, min(len(listing), chance.randrange(3))):
            versions[entry.key] = entry.version if chance.random() < 0.8 else ""
            read.add(marks.Mark(entry.key, 1, 0, "", "", versions[entry.key]))


def test_a_link_beside_its_target_is_read_once(project, spec):
    link, outside = project.inbox / "latest.json", project.add(rows(9), folder=project.root)
    (project.inbox / "outside.json").symlink_to(outside)
    (project.inbox / "a-current").symlink_to("v=1")
    with running(spec) as query:
        for value in (1, 2):
            target = project.add([{}], f"v={value}/part.json")
            link.unlink(missing_ok=True)
            link.symlink_to(target)
            query.drain()
            append(target, b"{}\n")
        assert values(query.drain()) == [1, 1, 2, 2, 9]
    assert (query.warnings, run(spec).batches) == ("", [])
    table = {"name": "u", "files": {"path": str(project.inbox)}, "schema": "v INT"}
    project.add(rows(2))
    joined = spec | {"tables": [table], "sql": "SELECT v FROM t JOIN u USING (v)"}
    assert values(run(joined)) == [2] * 3


def test_only_what_sparks_file_sink_has_committed_is_read(project, spec):
    def commit(name, *values):
        files = [{"path": f"file:///moved/k=1/a%20{n}.json", "action": "add"} for n in values]
        project.add("\n".join(["v1", *map(json.dumps, files)]).encode(), f"_spark_metadata/{name}")

    (project.inbox / "_spark_metadata").mkdir()
    for value in range(5):
        project.add(rows(value), f"k=1/a {value}.json")
    with running(spec) as query:
        assert values(query.drain()) == []
        commit("0", 0)
        commit(".1.tmp", 4)
        assert values(query.drain()) == [0]
        commit("9.compact", 0, 1, 2)
        commit("10", 3)
        assert values(query.drain()) == [0, 1, 2, 3]
    commit("11", 4)
    assert values(run(spec)) == [4]


def test_a_file_is_not_divided_among_executors_whose_output_may_interleave(project, spec):
    project.add(b'{"v": 1}\n' * 300_000)
    with running(spec) as query:
        context = query.loop.program.sources["t"]._context
    for is_whole, count in [(False, 2), (True, 1)]:
        source = FilesSource(replace(context, whole_partitions=is_whole))
        source.open(source.starting_position(), 0)
        source.poll()
        assert (source.lag().shares, len(source.split(source.plan(1 << 30), 2))) == (count, count)


def test_a_gzip_file_without_its_ending_is_named_and_can_be_renamed(project, spec):
    path = project.add(gzip.compress(b'{"v": 1}\n') + gzip.compress(b'{"v": 2}\n'), "part")
    os.utime(path, (1, 1))
    with pytest.raises(QueryError, match=r"part is compressed with gzip.*Add \.gz to it"):
        run(spec)
    path.rename(path.with_suffix(".gz"))
    assert values(run(spec)) == [1, 2]
