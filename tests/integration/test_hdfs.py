import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa
import pytest
from hdfs_native import Client
from tailrace import QueryError
from tailrace.errors import Fenced, Unavailable
from tailrace.spec.loader import validated
from tailrace.storage import Storage
from tailrace.storage import hdfs as stores

from tests.support.hdfs import Hdfs
from tests.support.local import Clock, run, running
from tests.support.processes import paused
from tests.support.servers import free_port, or_skip

open_store = Storage(Path("/")).open


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    with or_skip("HDFS"), Hdfs(tmp_path_factory.mktemp("hdfs")).running() as server:
        yield server


@pytest.fixture
def store(hdfs):
    return open_store(f"{hdfs.url}//{uuid.uuid4().hex}/")


def test_it_keeps_the_promises_of_a_store(hdfs, store):
    odd = "a b/é%20#?*[x]{y}"
    assert (store.exists(), store.entries(), store.stat("none")) == (False, [], None)
    store.put(odd, b"old")
    store.put(odd, b"0123456789")
    store.put("_hidden/empty", b"")
    assert (store.get(odd), store.get("_hidden/empty"), store.exists()) == (
        b"0123456789",
        b"",
        True,
    )
    assert [store.get_range(odd, *r) for r in [(2, 4), (8, 20), (15, 20)]] == [b"23", b"89", b""]
    assert store.entries(enter=lambda folder: folder != "_hidden") == [store.stat(odd)]
    assert store.stat("a b") is None
    for _ in range(2):
        store.move(odd, "new/folder/file")
        store.delete(["_hidden/empty"])
    assert [(entry.key, entry.size) for entry in store.entries()] == [("new/folder/file", 10)]
    assert open_store(hdfs.url).stat(f"{store.url.rpartition('/')[2]}/new/folder/file")
    assert open_store(hdfs.url).create("erasure-coded/empty", b"")  # Data needs more DataNodes.
    with pytest.raises(FileNotFoundError):
        store.get(odd)


def test_arrows_memory_is_written_as_it_is(store):
    store.put("a", memoryview(pa.py_buffer(b"rows")).cast("B"))
    assert store.get("a") == b"rows"


def test_f20_one_of_many_creates_a_key_and_none_sees_it_half_done(store):
    def race(number):
        data = bytes([number]) * 300_000
        while number >= 6:
            with suppress(FileNotFoundError):
                return store.get("key")
        return data if store.create("key", data) else None

    with ThreadPoolExecutor(7) as pool:
        winner, seen = filter(None, pool.map(race, range(7)))
    assert winner == seen == store.get("key")
    assert [entry.key for entry in store.entries()] == ["key"]


def test_a_rename_that_was_repeated_still_counts(store, monkeypatch):
    rename = Client.rename
    monkeypatch.setattr(Client, "rename", lambda *a, **k: (rename(*a, **k), rename(*a, **k)))
    assert store.create("key", b"ours")
    assert not store.create("key", b"theirs")


def test_faults_are_named_and_only_passing_ones_are_retried(hdfs, store, monkeypatch):
    def lasting(advice, action, *arguments):
        with pytest.raises(QueryError, match=advice) as caught:
            action(*arguments)
        assert not isinstance(caught.value, Unavailable)

    store.put("file", b"x")
    lasting("colon", store.put, "a:b", b"x")
    lasting("same name", store.put, "file/below", b"x")
    lasting("HADOOP_CONF_DIR", open_store("hdfs://unknown-service/a").exists)
    with pytest.raises(Unavailable, match="refused"):
        open_store(f"hdfs://127.0.0.1:{free_port()}/a").exists()
    with monkeypatch.context() as patch:
        patch.setattr(stores, "TIMEOUT_S", 0.2)
        with paused(hdfs.process), pytest.raises(Unavailable, match="no answer"):
            store.get("file")
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    assert store.get("file") == b"x"
    lasting("permission was denied", store.put, "other", b"x")
    stores._client.cache_clear()


def test_a_checkpoint_and_a_sink_work_across_drivers(project, store):
    spec = project.spec(project.source("v INT", dropDuplicates={"columns": ["v"]})) | {
        "checkpoint": {"location": f"{store.url}/checkpoint"},
        "sink": {"files": {"path": f"{store.url}/out"}, "format": "json"},
    }
    project.add([{"v": 1}, {"v": 2}])
    with pytest.raises(Fenced), running(spec) as old:
        old.drain()
        project.add([{"v": 2}, {"v": 3}])
        run(spec, executors=3)
        old.drain()
    lines = [line for entry in store.entries("out") for line in store.get(entry.key).splitlines()]
    assert sorted(json.loads(line)["v"] for line in lines) == [1, 2, 3]


@pytest.mark.parametrize("path", ["hdfs:///a", "hdfs://user:secret@host/a", "hdfs://a?b"])
def test_an_unclear_address_is_refused(project, path):
    with pytest.raises(QueryError, match=r"checkpoint\.location") as refusal:
        validated({"spec": project.spec(project.source("v INT"), checkpoint={"location": path})})
    assert "secret@" not in str(refusal.value)


def test_a_source_follows_growing_files_and_joins_a_table(hdfs, project, store):
    def spec(path):
        table = {"name": "n", "files": {"path": f"{store.url}/names.csv"}, "format": "csv"}
        source = project.source("v INT") | {"files": {"path": path}}
        tables = [table | {"schema": "v INT, name STRING"}]
        return project.spec(source, "SELECT v, name FROM t JOIN n USING (v)", tables=tables)

    store.put("names.csv", b"v,name\n1,one\n2,two\n")
    with pytest.raises(QueryError, match=f"{store.url}/in does not exist"):
        run(spec(f"{store.url}/in"))
    store.put("in/a.json", b'{"v": 1}\n')
    store.put("in/b.json.tmp", b'{"v": 1}\n')
    assert run(spec(f"{store.url}/in/*.json")).rows() == [(1, "one")]
    with Client(hdfs.url).append(f"{store.url.removeprefix(hdfs.url)}/in/a.json") as file:
        file.write(b'{"v": 2}\n')
    assert run(spec(f"{store.url}/in/*.json")).rows() == [(2, "two")]


def test_an_open_file_keeps_its_half_line_and_its_place_through_a_rename(hdfs, project, store):
    client, folder, clock = Client(hdfs.url), store.url.removeprefix(hdfs.url), Clock()
    spec, clock.ahead_s = project.spec({"name": "t", "files": {"path": store.url}}), 3600
    store.put("a.txt.tmp", b"1\n")
    with running(spec, clock=clock) as query, ExitStack() as stack:
        query.drain()
        (file := stack.enter_context(client.append(f"{folder}/a.txt.tmp"))).write(b"2\n3")
        file.hsync()
        assert (query.drain().rows(), query.warnings) == ([("1",)], "")
        file.write(b"4\n")
    for old, new, rows in [("a.txt.tmp", "a.txt", [("2",), ("34",)]), ("a.txt", "b.txt", [])]:
        client.rename(f"{folder}/{old}", f"{folder}/{new}")
        assert run(spec).rows() == rows
    with client.append(f"{folder}/b.txt") as file:
        file.write(b"5\n")
    client.rename(f"{folder}/b.txt", f"{folder}/c.txt")
    assert run(spec).rows() == [("5",)]
