"""Reads each sink as its users would, during the faults and after. Nothing here uses Tailrace."""

import io
import json
import threading
import time
import uuid
from collections import Counter

import psycopg
import pyarrow.parquet as pq
from confluent_kafka import Consumer, TopicPartition
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError
from obstore.store import S3Store

from tests.chaos import workload


class Parquet:
    """Files by name and tag, so that each is fetched once unless it changes."""

    def __init__(self, minio, bucket):
        self.options = {
            "endpoint": minio.endpoint,
            "region": "us-east-1",
            "access_key_id": minio.user,
            "secret_access_key": minio.password,
        }
        self.store = S3Store.from_url(bucket, client_options={"allow_http": True}, **self.options)
        self._bucket, self._known = bucket, {}

    def in_folder(self):
        listed = self.store.list_with_delimiter("files")["objects"]
        return [row for each in listed for row in self._rows(each["path"], each["e_tag"])]

    def in_delta_table(self):
        options = self.options | {"allow_http": "true"}
        try:
            uris = DeltaTable(f"{self._bucket}/delta", storage_options=options).file_uris()
        except TableNotFoundError:
            return []
        return [row for uri in uris for row in self._rows(uri.removeprefix(f"{self._bucket}/"), "")]

    def _rows(self, key, tag):
        if (key, tag) not in self._known:
            table = pq.ParquetFile(io.BytesIO(self.store.get(key).bytes().to_bytes())).read()
            self._known[key, tag] = [tuple(row.values()) for row in table.to_pylist()]
        return self._known[key, tag]


class Messages(threading.Thread):
    """A read_committed consumer that never stops, and so also tells when output resumes."""

    def __init__(self, topic, partitions):
        super().__init__(daemon=True)
        self.rows, self.newest_id, self._stopping = [], -1, threading.Event()
        self._consumer = Consumer(
            {
                "bootstrap.servers": topic.kafka.address,
                "group.id": uuid.uuid4().hex,
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )
        self._consumer.assign([TopicPartition(topic.name, n, 0) for n in range(partitions)])

    def run(self):
        while not self._stopping.is_set():
            messages = [m for m in self._consumer.consume(10_000, 0.05) if not m.error()]
            rows = [tuple(json.loads(message.value()).values()) for message in messages]
            self.rows += rows
            self.newest_id = max([self.newest_id, *(n for kind, n, _ in rows if kind == "row")])
        self._consumer.close()

    def stop(self):
        self._stopping.set()
        self.join()


def in_table(postgres, database):
    try:
        with postgres.connect(database) as connection:
            return connection.execute("SELECT kind, id, n FROM output").fetchall()
    except psycopg.errors.UndefinedTable:
        return []
    except psycopg.OperationalError:
        return None  # It is being restarted.


class Checker(threading.Thread):
    def __init__(self, readers):
        super().__init__(daemon=True)
        self._readers, self._stopping = readers, threading.Event()
        self._seen = {sink: Counter() for sink in readers}
        self.harm, self.looks = {}, 0

    def run(self):
        try:
            while True:
                began = time.monotonic()
                self.look()
                if self._stopping.wait(max(0.3, 4 * (time.monotonic() - began))):
                    return
        except Exception as error:
            self.harm["checker"] = repr(error)
            raise

    def stop(self):
        self._stopping.set()
        self.join()

    def look(self, whole=None):
        for sink, read in self._readers.items():
            if (rows := read()) is None and whole:
                self.harm.setdefault(sink, "unreadable at the end")
            elif rows is not None:
                now = Counter(rows)
                found = {
                    "duplicated": [row for row, count in now.items() if count > 1],
                    "wrong": [row for row in now if row[2] != workload.right_value(*row[:2])],
                    "withdrawn": list(self._seen[sink] - now),
                    "lost": list(whole - now.keys()) if whole else [],
                    "unexpected": list(now.keys() - whole) if whole else [],
                }
                for harm, harmed in found.items():
                    if harmed:
                        self.harm.setdefault(sink, f"{len(harmed)} {harm}, such as {harmed[0]}")
                self._seen[sink] = now
        self.looks += 1
