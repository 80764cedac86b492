"""Files that are copied over themselves, packed again, edited or replaced."""

import bz2
import gzip
import io
import json
import lzma
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tailrace import QueryError
from tailrace.connectors.files import marks, samples, unfinished
from tailrace.errors import Unavailable

from tests.support.local import Clock, run, running
from tests.unit.test_files_source import append, crash_after_planning, values


def as_json(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def as_csv(rows):
    titles = "".join(f"Title {n}\n" for n in range(9))
    return (f"{titles}v,s\n" + "".join(f'{row["v"]},"{row["s"]}\nend"\n' for row in rows)).encode()


def as_parquet(rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), data := io.BytesIO(), **options)
    return data.getvalue()


FORMS = {
    "a.json": as_json,
    "a.csv": as_csv,
    "pretty.json": lambda rows: json.dumps(rows, indent=1).encode(),
    "a.json.gz": lambda rows: gzip.compress(as_json(rows)),
    "a.csv.bz2": lambda rows: bz2.compress(as_csv(rows)),
    "a.json.xz": lambda rows: lzma.compress(as_json(rows), preset=0),
    "a.json.zst": lambda rows: pa.compress(as_json(rows), "zstd", asbytes=True),
    "a.parquet": as_parquet,
}
each_form = pytest.mark.parametrize("name", FORMS)
each_size = pytest.mark.parametrize("count", [3, 3000])


def rows(numbers):
    return [{"v": n, "s": f"{random.Random(n).getrandbits(96):024x}"} for n in numbers]


def spec_for(project, name="a.json", **files):
    source = project.source("v INT, s STRING", format=name.split(".")[1])
    source["files"] |= files
    return project.spec(source, "SELECT v FROM t")


def later():
    clock = Clock()
    clock.ahead_s = unfinished.GROWING_QUIET_S + 1
    return clock


@each_form
@each_size
def test_a_file_that_is_copied_over_itself_gives_nothing_twice(project, name, count):
    data, clock = FORMS[name](rows(range(count))), Clock()
    path = project.add(data, name)
    with running(spec_for(project, name), clock=clock) as query:
        query.drain()
        for size in (1, len(data) // 3, len(data) - 2):
            path.write_bytes(data[:size])
            query.drain()
        with path.open("wb", buffering=0) as file:
            clock.ahead_s = 3600
            for part in (data[:5], data[5:-9], data[-9:]):
                file.write(part)
                query.drain()
        assert values(query.drain()) == list(range(count))
    assert project.dead_letters() == []


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_an_upload_that_starts_again_waits_until_it_has_passed_the_mark(project, name):
    spec, form = spec_for(project, name), FORMS[name]
    project.add(form(rows(range(2000))), name)
    run(spec)
    for count in (1, 1000, 1998):
        project.add(form(rows(range(count))), name)
        query = run(spec, clock=later())
        assert values(query) == []
        assert "starts as before, but is shorter" in query.warnings
    project.add(form(rows(range(2002))), name)
    assert values(run(spec)) == [2000, 2001]


@each_size
def test_rows_that_are_gzipped_again_come_once(project, count):
    spec, seen = spec_for(project), []
    for level, more in [(1, 0), (9, 0), (5, 2), (1, 2), (9, 3)]:
        text = as_json(rows(range(count + more)))
        project.add(gzip.compress(text, level, mtime=level), "a.json.gz")
        seen += values(run(spec))
    assert seen == list(range(count + 3))


EDITS = {
    "first": lambda before: [{"v": 0, "s": "new"}, *before[1:]],
    "last": lambda before: [*before[:-1], {"v": -1, "s": "new"}],
    "removed": lambda before: before[: len(before) // 2] + before[len(before) // 2 + 1 :],
    "reversed": lambda before: before[::-1],
}


@each_form
@each_size
def test_an_edit_stops_the_query_and_new_content_is_a_new_file(project, name, count):
    spec, before = spec_for(project, name), rows(range(count))
    project.add(FORMS[name](before), name)
    run(spec)
    for edit in EDITS.values():
        project.add(FORMS[name](edit(before)), name)
        with pytest.raises(QueryError, match=f"{name} was edited within the part that was read"):
            run(spec)
    project.add(FORMS[name](rows([-2, -1])), name)
    assert values(run(spec)) == [-2, -1]


REMAINS = {
    "shuffled": lambda before: random.Random(1).sample(before, len(before)),
    "moved on": lambda before: before[2900:] + rows(range(3000, 4000)),
    "middle": lambda before: before[500:2500],
    "buried": lambda before: rows(range(3000, 9000)) + before + rows(range(9000, 15000)),
}


@each_form
def test_old_rows_are_found_wherever_they_are_in_the_new_file(project, name):
    spec, before = spec_for(project, name), rows(range(3000))
    project.add(FORMS[name](before), name)
    run(spec)
    for remains in REMAINS.values():
        project.add(FORMS[name](remains(before)), name)
        with pytest.raises(QueryError, match="was edited"):
            run(spec)


def test_a_large_file_that_is_shuffled_or_edited_in_place_gives_nothing_twice(project):
    lines = [b'{"v": %d, "s": "%s"}\n' % (n, b"x" * 1000) for n in range(24_000)]
    path = project.add(data := b"".join(lines), "a.json")
    run(spec := spec_for(project))
    project.add(data.replace(b": 12345,", b": 54321,"), "a.json")
    with pytest.raises(QueryError, match="was edited"):
        run(spec)
    random.Random(0).shuffle(lines)
    with path.open("wb", buffering=0) as file:
        file.writelines(lines[:100])
        assert values(run(spec)) == []
        file.writelines(lines[100:])
    assert values(run(spec_for(project, onEdit="ignore"))) == []


def test_rows_that_are_only_spelled_otherwise_are_an_edit(project):
    project.add(data := as_json(rows(range(50))), "a.json")
    run(spec := spec_for(project))
    project.add(data.replace(b" ", b""), "a.json")
    with pytest.raises(QueryError, match="was edited"):
        run(spec)


def test_a_file_of_long_records_is_compared_too(project):
    first, second, third = ({"v": n, "s": "x" * 40_000} for n in range(3))
    project.add([first, second], "a.json")
    run(spec := spec_for(project))
    project.add([second, first], "a.json")
    with pytest.raises(QueryError, match="was edited"):
        run(spec)
    project.add([third], "a.json")
    assert values(run(spec)) == [2]


def test_new_parquet_is_read_though_its_ranges_overlap_the_old(project):
    spec = spec_for(project, "a.parquet")
    for numbers in ([], range(0, 20_000, 2), range(1, 20_000, 2)):
        schema = pa.schema({"v": pa.int32(), "s": pa.string()})
        pq.write_table(pa.Table.from_pylist(rows(numbers), schema), project.inbox / "a.parquet")
        project.add(as_parquet(rows([-1])), f"{len(numbers)}{list(numbers[:1])}.parquet")
        assert values(run(spec)) == [-1, *numbers]


@pytest.mark.parametrize("name", ["a.json.gz", "pretty.json", "a.parquet"])
def test_a_file_too_large_to_sample_to_its_end_is_not_taken_for_new(project, monkeypatch, name):
    monkeypatch.setattr(samples.Sampler, "_may_read", lambda *_: False)
    project.add(FORMS[name](rows(range(3000))), name)
    run(spec := spec_for(project, name))
    project.add(FORMS[name](rows(range(2000, 4000))), name)
    with pytest.raises(QueryError, match="may still hold rows that were read"):
        run(spec)


@pytest.mark.parametrize("name", ["a.csv", "a.json.gz", "a.parquet"])
@pytest.mark.parametrize("way", ["put back", "remove", "ignore", "reread"])
def test_each_way_on_from_an_edit_works(project, name, way):
    data = FORMS[name](before := rows(range(5)))
    project.add(data, name)
    run(spec := spec_for(project, name))
    path = project.add(FORMS[name](EDITS["first"](before)), name)
    project.add(FORMS[name](rows([9])), f"other-{name}")
    with pytest.raises(QueryError, match=r"Put it back.*remove it.*onEdit to ignore.*to reread"):
        run(spec)
    if way == "put back":
        path.write_bytes(data)
    elif way == "remove":
        path.unlink()
    else:
        spec = spec_for(project, name, onEdit=way)
    assert values(run(spec)) == [*range(5 * (way == "reread")), 9]
    assert values(run(spec)) == []


@each_size
@pytest.mark.parametrize("edit", EDITS)
def test_lines_after_an_ignored_edit_are_read_unless_the_order_changed(project, edit, count):
    spec, before = spec_for(project, "a.csv", onEdit="ignore"), rows(range(count))
    project.add(as_csv(before), "a.csv")
    run(spec)
    path = project.add(as_csv(EDITS[edit](before) + rows([7000])), "a.csv")
    with running(spec) as query:
        query.drain()
        append(path, b"7001,x\n")
        assert values(query.drain()) == ([] if edit == "reversed" else [7000, 7001])


@pytest.mark.parametrize("name", ["a.json", "a.log"])
@pytest.mark.parametrize("backup", ["in/{}.bak", "in/{}.orig", "kept/{}"])
def test_an_edit_that_leaves_a_backup_is_still_an_edit(project, name, backup):
    path = project.add(data := as_json(before := rows(range(5))), name)
    run(spec := spec_for(project))
    if backup.startswith("in/"):
        path.rename(project.root / backup.format(name))
    else:
        project.add(data, backup.format(name), project.root)
    project.add(as_json(EDITS["first"](before)), name)
    with pytest.raises(QueryError, match=f"{name} was edited"):
        run(spec)


def test_an_edit_is_noticed_in_the_middle_of_a_file_that_was_renamed(project):
    path = project.add(data := as_json(rows(range(3000))), "a.part")
    run(spec := spec_for(project))
    path.rename(project.inbox / "a.json")
    project.add(rows([-1]))
    assert values(run(spec)) == [-1]
    project.add(data.replace(b": 1500,", b": 9999,"), "a.json")
    with pytest.raises(QueryError, match="was edited"):
        run(spec)


@pytest.mark.parametrize(("draft", "is_closed"), [("sedAb12Cd", True), ("Xq3", False)])
def test_an_editors_draft_is_not_read_before_it_replaces_the_file(project, draft, is_closed):
    path = project.add(as_json(before := rows(range(20))), "a.json")
    with running(spec_for(project, onEdit="ignore")) as query:
        query.drain()
        with (project.inbox / draft).open("wb", buffering=0) as file:
            file.write(as_json(EDITS["first"](before) + rows([20])))
            if is_closed:
                file.close()
            query.drain()
        (project.inbox / draft).replace(path)
        assert values(query.drain()) == list(range(21))


@pytest.mark.parametrize("names", [("a.json", "a.json.gz"), ("a.json.gz", "a.json")])
def test_an_edit_is_noticed_through_packing_and_unpacking(project, names):
    (old, new), before = names, rows(range(20))
    path = project.add(FORMS[old](before), old)
    run(spec := spec_for(project))
    project.add(FORMS[new](EDITS["first"](before)), new)
    path.unlink()
    with pytest.raises(QueryError, match=f"{new} was edited"):
        run(spec)


def test_a_packed_file_is_read_beside_a_plain_twin_that_the_path_leaves_out(project):
    project.add(data := as_json(rows([1, 2])), "a.json")
    spec = spec_for(project, path=f"{project.inbox}/*.gz")
    for expected in ([1, 2], []):
        project.add(gzip.compress(data, mtime=len(expected)), "a.json.gz")
        assert values(run(spec)) == expected


def test_a_planned_file_that_is_being_copied_over_is_waited_for(project):
    path = project.add(data := as_json(rows(range(9))), "a.json")
    crash_after_planning(spec := spec_for(project))
    with path.open("wb", buffering=0) as file:
        file.write(data[:100])
        with pytest.raises(Unavailable, match="is being written again"):
            run(spec)
        file.write(data[100:])
    assert values(run(spec)) == list(range(9))


@pytest.fixture
def released(monkeypatch):
    """Runs a query whose marks have no sample."""

    def run_as_released(spec):
        add = marks.Marks.add
        with monkeypatch.context() as patch:
            patch.setattr(marks.Marks, "add", lambda self, m: add(self, m._replace(sample=None)))
            run(spec)

    return run_as_released


def test_a_mark_without_a_sample_tells_by_its_first_lines(project, released):
    project.add(as_json(before := rows(range(20))), "a.json")
    released(spec := spec_for(project))
    project.add(as_json(before[:10]), "a.json")
    assert values(run(spec, clock=later())) == []
    project.add(as_json(EDITS["first"](before)), "a.json")
    with pytest.raises(QueryError, match="was edited"):
        run(spec)


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a.parquet"])
def test_a_mark_without_a_sample_never_lets_rows_come_twice(project, released, name):
    project.add(FORMS[name](before := rows(range(20))), name)
    released(spec := spec_for(project, name))
    project.add(FORMS[name](before[7:]), name)
    with pytest.raises(QueryError, match="may still hold rows that were read"):
        run(spec)
    assert values(run(spec_for(project, name, onEdit="ignore"))) == []
    assert values(run(spec_for(project, name, onEdit="reread"))) == list(range(7, 20))


def test_a_mark_without_a_sample_gets_one(project, released):
    project.add(gzip.compress(text := as_json(rows(range(20))), 0), "a.json.gz")
    released(spec := spec_for(project))
    project.add(rows([50]))
    assert values(run(spec)) == [50]
    project.add(gzip.compress(text), "a.json.gz")
    assert values(run(spec)) == []


@pytest.mark.parametrize("seed", range(6))
def test_any_rewrites_stalls_and_restarts_give_each_row_once(project, seed):
    chance, name = random.Random(seed), ["a.json", "a.csv", "a.json.gz"][seed % 3]
    spec, path, clock = spec_for(project, name, onEdit="ignore"), project.inbox / name, Clock()
    held, count, seen = [], 0, []
    for _ in range(4):
        with running(spec, clock=clock) as query:
            for action in chance.choices(["copy", "grow", "edit", "replace"], k=5):
                if action == "edit" and 2 < len(held) < 100:
                    chance.choice(held)["s"] += "!"
                elif action != "copy" or not held:
                    more = chance.choice([2, 5, 900])
                    held = held * (action != "replace") + rows(range(count, count + more))
                    count += more
                data = FORMS[name](held)
                with path.open("wb", buffering=0) as file:
                    file.write(data[: (cut := chance.randrange(len(data)))])
                    clock.ahead_s += chance.choice([0, 10])
                    query.drain()
                    file.write(data[cut:])
                os.utime(path, (clock(), clock()))
                query.drain()
        seen += values(query)
    assert sorted(seen) == list(range(count))
    assert project.dead_letters() == []
