"""Variables that name another server or other keys, and objects that are no plain files."""

import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from tailrace import QueryError
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import at_version
from tailrace.spec.storage import S3
from tailrace.storage import Storage, object_store
from tailrace.storage.credentials import s3_access

from tests.integration.test_s3 import lines, spec_in
from tests.support.local import run


@pytest.fixture
def stand_in():
    """For the answers of S3 that MinIO never gives. It notes the paths that it is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, body = server.answer
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_HEAD = do_PUT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answer = [], (403, "")
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_manifests_endpoint_wins_over_every_variable(bucket, minio, stand_in, monkeypatch):
    Storage(Path(), s3_access(S3())).open(bucket).put("in/a.json", lines(1))
    for name in ("ENDPOINT", "ENDPOINT_URL", "ENDPOINT_URL_S3"):
        monkeypatch.setenv(f"AWS_{name}", stand_in.endpoint)
    others = {"VIRTUAL_HOSTED_STYLE_REQUEST": "true", "SKIP_SIGNATURE": "true", "BUCKET": "other"}
    for name, value in (others | {"CONDITIONAL_PUT": "disabled", "REGION": "eu-west-3"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    object_store._client.cache_clear()
    settings = {"s3": {"endpoint": minio.endpoint, "region": "us-east-1"}}
    query = run(spec_in(bucket, sink={"delta": {"path": f"{bucket}/out"}}, storage=settings))
    assert len(at_version(TableFolder(f"{bucket}/out", query.launch.storage), 1).files) == 1
    assert stand_in.asked == []


def test_a_jobs_keys_are_not_mixed_with_the_machines_token(bucket, minio, monkeypatch):
    Storage(Path(), access := s3_access(S3())).open(bucket).put("in/a.json", lines(1))
    run(spec_in(bucket, sink={"delta": {"path": f"{bucket}/out"}}))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-other-keys")
    object_store._client.cache_clear()
    storage = Storage(Path(), replace(s3_access(S3()), carried=access.carried))
    assert storage.open(bucket).get("in/a.json") == lines(1)
    assert len(at_version(TableFolder(f"{bucket}/out", storage), 1).files) == 1


def test_folder_markers_are_no_files(bucket, minio):
    store = Storage(Path(), s3_access(S3())).open(bucket)
    for folder in ("in", "in/sub", "out", "out/_delta_log", "checkpoint", "checkpoint/commits"):
        minio.make_bucket(f"{bucket.removeprefix('s3://')}/{folder}/")
    store.put("in/sub_$folder$", b"")
    for value in (1, 2):
        store.put(f"in/sub/{value}.json", lines(value))
        query = run(spec_in(bucket, sink={"delta": {"path": f"{bucket}/out"}}))
        assert query.progress.totals.input_rows == 1
    assert sorted(entry.key for entry in store.entries("in")) == ["in/sub/1.json", "in/sub/2.json"]


def store_at(stand_in):
    access = s3_access(S3(endpoint=stand_in.endpoint, anonymous=True))
    return Storage(Path(), access).open("s3://bucket/in")


@pytest.mark.parametrize("key", ["in//a.json", "in/../a.json"])
def test_a_key_that_cannot_be_addressed_is_named(stand_in, key):
    facts = f"<Key>{key}</Key><Size>1</Size><LastModified>2024-03-01T00:00:00Z</LastModified>"
    stand_in.answer = 200, f"<ListBucketResult><Contents>{facts}</Contents></ListBucketResult>"
    with pytest.raises(QueryError, match=f"the key '{key}' has //.*Rename or remove it"):
        store_at(stand_in).entries()


def test_an_archived_object_is_named(stand_in):
    stand_in.answer = 403, "<Error><Code>InvalidObjectState</Code></Error>"
    with pytest.raises(QueryError, match=r"in/a\.json at .*: it is archived"):
        store_at(stand_in).get_range("a.json", 0, 1)
