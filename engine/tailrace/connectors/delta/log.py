"""A Delta table's log.

A commit is one create-only file. We write it through our own stores, which are durable and recover
from a lost reply. A commit by deltalake would also get slower as the table grows.
"""

import json
import logging
import re
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError, DeltaProtocolError

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta import history
from tailrace.connectors.delta.layout import TableLayout
from tailrace.connectors.delta.statistics import as_json
from tailrace.errors import QueryError, Refused, Unavailable
from tailrace.storage import Storage, is_s3
from tailrace.storage.concurrency import map_concurrently
from tailrace.storage.credentials import without_other_keys

_CHECKPOINT = re.compile(r"_delta_log/([0-9]{20})\.checkpoint(?:\.[-\w.]+)?\.(?:parquet|json)")
_CHECKPOINT_EVERY = 100
_MOST_COMMITS_AT_ONCE = 64


def _key(version: int) -> str:
    return f"_delta_log/{version:020}.json"


def _now_ms() -> int:
    return int(time.time() * 1000)


def _actions(commit: bytes) -> history.Actions:
    return [json.loads(line) for line in commit.splitlines() if line]


def _commit(operation: str, parameters: Json, actions: list[Json]) -> bytes:
    about = {
        "timestamp": _now_ms(),
        "operation": operation,
        "operationParameters": parameters,
        "isBlindAppend": True,
        "engineInfo": "Tailrace",
        "txnId": str(uuid.uuid4()),
    }
    return "".join(as_json(action) + "\n" for action in [{"commitInfo": about}, *actions]).encode()


class DeltaLog:
    """The table as of `version`."""

    layout: TableLayout

    def __init__(
        self, path: str, storage: Storage, query_id: str = "", *, is_stream: bool = False
    ) -> None:
        self.store, self._storage, self._query_id = storage.open(path), storage, query_id
        self.version, self._head, self._is_stream = -1, b"", is_stream
        self.watched = {query_id} if query_id else set()
        self.transactions: dict[str, int] = {}
        """The last version of each writer that is watched, or has written since the last load."""
        self._checkpointed = 0
        self._checkpointing: threading.Thread | None = None

    @property
    def batch(self) -> int:
        """The last batch that the table has from this query, or -1."""
        return self.transactions.get(self._query_id, -1)

    def has(self, batch: int) -> bool:
        """Whether the table already has the batch, by Delta's rule for transaction versions."""
        if batch != self.batch or self._is_stream:
            return batch <= self.batch
        for commit in self._newest_first():
            if self._query_id in history.transactions(commit):
                return not history.has_incremented_version(commit)
        # The commit has expired. A write that was recorded one ahead has that number in its file
        # names.
        name = re.compile(rf"/part-{batch:010}-[-0-9a-f]{{36}}\.snappy\.parquet$")
        if not batch or any(map(name.search, self.open().file_uris())):
            return not batch
        raise Refused(
            f"The Delta table at {self.store.url} records version {batch} of the txnAppId "
            f"{self._query_id}, but that commit has expired. Earlier releases of Tailrace recorded "
            "txnVersion plus one, so the table may or may not have this write. Nothing was "
            "written. If the table lacks these rows, use a new txnAppId. If it has them, skip "
            "this one write."
        )

    def all_writers(self) -> set[str]:
        """The ids of all transactions. deltalake can only look up one that is known."""
        keys = [entry.key for entry in self.store.entries("_delta_log")]
        checkpoints = {key: int(m[1]) for key in keys if (m := _CHECKPOINT.fullmatch(key))}
        newest = max(checkpoints.values(), default=-1)
        writers: set[str] = set()
        for key in (key for key, version in checkpoints.items() if version == newest):
            data = self.store.get(key)
            if key.endswith(".json"):
                writers.update(history.transactions(_actions(data)))
            elif (rows := pq.ParquetFile(pa.BufferReader(data)).read(["txn"])).num_columns:
                writers.update(each["appId"] for each in rows["txn"].drop_null().to_pylist())
        for version in range(newest + 1, self.version + 1):
            writers.update(history.transactions(_actions(self.commit(version))))
        return writers

    def load(self) -> bool:
        """Loads the log, and returns whether the table exists."""
        if re.search("%[0-9A-Fa-f]{2}", self.store.url):
            raise Refused(
                f"deltalake would take the % in {self.store.url} for an escape. Rename it."
            )
        if not self.store.stat(_key(0)) and not any(
            entry.key.endswith((".json", ".parquet")) for entry in self.store.entries("_delta_log")
        ):
            return False
        try:
            table = self.open()
            protocol, metadata, version = table.protocol(), table.metadata(), table.version()
            recorded = {writer: table.transaction_version(writer) for writer in self.watched}
            head = self.commit(version)
        except (DeltaError, OSError) as error:
            raise self.unreadable(error) from None
        self.layout = TableLayout(
            writer_version=protocol.min_writer_version,
            features=protocol.writer_features or [],
            struct=json.loads(table.schema().to_json()),
            partition_by=metadata.partition_columns,
            settings=metadata.configuration,
        )
        self.version, self._head = version, head
        self.transactions = {writer: n for writer, n in recorded.items() if n is not None}
        if self._is_stream and self.batch > 0:
            self.transactions |= (
                history.surviving_transactions(self._newest_first(), self._query_id) or {}
            )
        return True

    def unreadable(self, error: Exception) -> QueryError:
        problem = f"Cannot read the Delta table at {self.store.url}: {_gist(error)}."
        if is_s3(self.store.url) and not isinstance(error, DeltaProtocolError | pa.ArrowTypeError):
            return Unavailable(problem, self.store.url)
        return QueryError(f"{problem} Fix it, or use another table.")

    def create(self, layout: TableLayout) -> None:
        """Creates the table, unless another writer does so first."""
        protocol: Json = {"minReaderVersion": 1, "minWriterVersion": layout.writer_version}
        if features := layout.features:
            protocol |= {
                "minReaderVersion": 3,
                "readerFeatures": features,
                "writerFeatures": features,
            }
        metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": as_json(layout.struct),
            "partitionColumns": layout.partition_by,
            "configuration": {},
            "createdTime": _now_ms(),
        }
        actions = [{"protocol": protocol}, {"metaData": metadata}]
        self.store.create(_key(0), _commit("CREATE TABLE", {}, actions))

    def catch_up(self) -> None:
        """Reads the commits that other writers have added."""
        if not self._head or self.commit(self.version) != self._head:
            self.reload()  # The version has expired, or the table was deleted and made again.
        while commit := self.commit(self.version + 1):
            actions = _actions(commit)
            is_altered = any("metaData" in action or "protocol" in action for action in actions)
            if is_altered or history.operation(actions) == "RESTORE":
                self.reload()
                continue
            self.version, self._head = self.version + 1, commit
            self.transactions |= history.transactions(actions)

    def append(self, batch: int, adds: Iterable[Json], more: Mapping[str, int] = {}) -> bool:
        """Commits the next version, with `more` transactions. False if another writer got there
        first."""
        recorded, now_ms = {self._query_id: batch, **more}, _now_ms()
        actions = [
            *(
                {"txn": {"appId": w, "version": n, "lastUpdated": now_ms}}
                for w, n in recorded.items()
            ),
            *({"add": add} for add in adds),
        ]
        if self._is_stream:
            parameters = {"outputMode": "Append", "queryId": self._query_id, "epochId": str(batch)}
            commit = _commit("STREAMING UPDATE", parameters, actions)
        else:
            commit = _commit("WRITE", {"mode": "Append"}, actions)
        if not self.store.create(_key(self.version + 1), commit):
            return False
        self.version, self._head = self.version + 1, commit
        self.transactions |= recorded
        every = int(self.layout.settings.get("delta.checkpointInterval", _CHECKPOINT_EVERY))
        is_busy = self._checkpointing and self._checkpointing.is_alive()
        if self.version // every > self._checkpointed // every and not is_busy:
            self._checkpointed = self.version
            self._checkpointing = threading.Thread(target=self._checkpoint)
            self._checkpointing.start()
        return True

    def close(self) -> None:
        if self._checkpointing:
            self._checkpointing.join()

    def reload(self) -> None:
        if not self.load():
            raise Refused(
                f"The Delta table at {self.store.url} has been deleted. Restore it, or delete the "
                "checkpoint too and run again to start over."
            )

    def _newest_first(self) -> Iterator[history.Actions]:
        """The commits that have not expired."""
        newest, count = self.version, 1  # Most searches end at the first.
        while newest >= 0:
            versions = range(newest, max(-1, newest - count), -1)
            for commit in map_concurrently(self.commit, versions, is_remote=self.store.is_remote):
                if not commit:
                    return
                yield _actions(commit)
            newest, count = newest - count, min(2 * count, _MOST_COMMITS_AT_ONCE)

    def commit(self, version: int) -> bytes:
        """The actions of a version, or none if it does not exist."""
        try:
            commit = self.store.get(_key(version))
        except FileNotFoundError:
            return b""
        if not commit:
            raise QueryError(f"{self.store.url}/{_key(version)} is empty. Restore or delete it.")
        return commit

    def _checkpoint(self) -> None:
        """Writes a Delta checkpoint. That only speeds up readers, so a failure is not retried at
        once."""
        try:
            table = self.open()
            table.create_checkpoint()
            if self.layout.settings.get("delta.enableExpiredLogCleanup", "").lower() != "false":
                table.cleanup_metadata()
        except (DeltaError, OSError) as error:
            logging.getLogger(__name__).warning(
                "Cannot checkpoint the Delta table at %s: %s.", self.store.url, _gist(error)
            )

    def open(self, version: int | None = None) -> DeltaTable:
        url, access = self.store.url, self._storage.s3
        if not (is_s3(url) and access):
            return DeltaTable(Path(url).as_uri(), version)
        config = access.config(url.split("/")[2])
        # Without an endpoint, deltalake searches for credentials itself, even in instance metadata.
        config.setdefault("aws_endpoint", f"https://s3.{access.region}.amazonaws.com")
        options = {name: str(value) for name, value in config.items()} | {
            "aws_allow_http": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "connect_timeout": "3s",
            "timeout": "60s",
            "max_retries": "3",
            "retry_timeout": "5s",
        }
        with without_other_keys(config):
            return DeltaTable(quote(url, safe=":/"), version, storage_options=options)


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
