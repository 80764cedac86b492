"""Writing log checkpoints in the background, and removing the log files that have expired."""

import json
import logging
import threading
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.connectors.delta import replay, settings
from tailrace.connectors.delta.actions import now_ms
from tailrace.connectors.delta.checkpoint_format import as_column
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.listing import LAST_CHECKPOINT, Listing, checkpoint_key
from tailrace.connectors.delta.snapshot import Snapshot
from tailrace.errors import QueryError

_DEFAULT_INTERVAL = 100
_CLEAN_EVERY_S = 3600
_DAY_MS = 86_400_000
_TXN_RETENTION = "delta.setTransactionRetentionDuration"
_running: dict[str, threading.Thread] = {}
_cleaned_at: dict[str, float] = {}


def start_if_due(snapshot: Snapshot) -> None:
    """For the writer that has just committed this version."""
    given, url = snapshot.settings.get("delta.checkpointInterval", ""), snapshot.folder.url
    interval = (int(given) if given.isdecimal() else 0) or _DEFAULT_INTERVAL
    if snapshot.version and not snapshot.version % interval:
        thread = threading.Thread(target=_run, args=[snapshot], name="tailrace-delta-checkpoint")
        if _running.setdefault(url, thread) is thread:
            thread.start()


def wait(folder: TableFolder) -> None:
    if (thread := _running.get(folder.url)) and thread.is_alive():
        thread.join()


def _run(snapshot: Snapshot) -> None:
    """A checkpoint only speeds up readers, so a failure waits for the next one."""
    url = snapshot.folder.url
    try:
        write_checkpoint(snapshot)
        if time.time() - _cleaned_at.get(url, 0) > _CLEAN_EVERY_S:  # It lists the whole log.
            _cleaned_at[url] = time.time()
            remove_expired(snapshot)
    except QueryError as error:
        logging.getLogger(__name__).warning("Cannot checkpoint %s: %s", snapshot.folder, error)
    finally:
        del _running[url]


def write_checkpoint(snapshot: Snapshot) -> None:
    version, own = snapshot.version, snapshot.settings
    adds, removes = replay.file_actions(snapshot.folder, version, "add", "remove")
    oldest_ms = now_ms() - settings.file_retention_ms(own)
    txns = list(snapshot.txns.values())
    if _TXN_RETENTION in own:
        since_ms = now_ms() - settings.duration_ms(own, _TXN_RETENTION, "")
        txns = [txn for txn in txns if (txn.get("lastUpdated") or 0) > since_ms]
    small = {
        "protocol": [snapshot.protocol],
        "metaData": [snapshot.metadata],
        "txn": txns,
        "domainMetadata": list(snapshot.domains.values()),
    }
    if snapshot.supports("v2Checkpoint"):
        small["checkpointMetadata"] = [{"version": version}]
    columns = {kind: as_column(kind, actions) for kind, actions in small.items()} | {
        "add": adds,
        "remove": removes.filter(pc.greater(removes.field("deletionTimestamp"), oldest_ms)),
    }
    tables = [pa.table({kind: column}) for kind, column in columns.items()]
    rows, file = pa.concat_tables(tables, promote_options="default"), pa.BufferOutputStream()
    pq.write_table(rows, file, store_schema=False, write_statistics=False)
    # Not after the table was deleted, which this would leave half there.
    if snapshot.is_intact() and snapshot.store.create(
        checkpoint_key(version), file.getvalue().to_pybytes()
    ):
        hint = {"version": version, "size": len(rows), "numOfAddFiles": len(adds)}
        snapshot.store.put(LAST_CHECKPOINT, json.dumps(hint).encode())


def remove_expired(snapshot: Snapshot) -> None:
    """Every version within the log's retention stays readable."""
    own = snapshot.settings
    if not settings.is_on(own, "delta.enableExpiredLogCleanup", default=True):
        return
    oldest_ms = now_ms() - settings.duration_ms(own, "delta.logRetentionDuration", "30 days")
    oldest_s, listing = oldest_ms // _DAY_MS * _DAY_MS / 1000, Listing.of(snapshot.folder)
    recent = (version for version, file in listing.commits.items() if file.modified_s >= oldest_s)
    first_recent = min(recent, default=listing.newest)
    kept = max((c.version for c in listing.checkpoints if c.version < first_recent), default=0)
    # Oldest first, so that a reader who finds a commit finds all the later ones.
    snapshot.store.delete(key for version, key in listing.files if version < kept)
