"""Writing documents with the bulk API.

A keyed document carries its row's version as an external version, so the index itself turns away
a request that comes late. One with no key is created under an id that a replay gives again.
"""

import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from tailrace.connectors.keyed.store import KEY, Failure, KeyedStore, Limits, Request
from tailrace.connectors.protocols.sinks import Destination
from tailrace.connectors.search.cluster import TRANSIENT, Cluster, Product, place_of, reason_of
from tailrace.connectors.search.documents import INDEX, PLACE, SOURCE, VERSION, Documents
from tailrace.datatypes import SECOND_US
from tailrace.errors import QueryError, Unavailable
from tailrace.formats.by_column import bytes_of
from tailrace.formats.pieces import Piece, joined, only_where
from tailrace.spec.connectors.search import PLACEHOLDER, SearchSink

_CONFLICT, _REJECTED = 409, 400
_UPDATES = ("update", "upsert")
_SCROLL = {"size": 5000, "_source": False, "sort": ["_doc"]}
_CLOCKS_DIFFER_S = 60
_OTHER_VERSIONS = (
    "Another writer numbers these documents, or a clock is wrong. Use another index, or the "
    "operation upsert."
)
_SKIPPING = (
    "Mend the index's mapping, or set onRejected to skip. Then run again: the batch is kept."
)


class SearchStore(KeyedStore):
    # http.max_content_length is 100 MB by default. Both makers advise a few MB for a request.
    limits = Limits(request_rows=5000, request_bytes=4 << 20, row_bytes=99 << 20)

    def __init__(self, product: Product, destination: Destination) -> None:
        self._options = options = destination.spec.options_as(SearchSink)
        self.place = place_of(product, options)
        self._cluster = Cluster(product, destination)
        self._documents = Documents(destination, self.place)
        self._root = "" if PLACEHOLDER.search(options.index) else f"/{quote(options.index)}"
        self._is_complete = destination.output_mode == "complete"
        self._operation = self._operation_for(has_key=bool(self._documents.key))
        self.needs_deadline = self._operation in _UPDATES
        self.replaces_rows = self._operation in ("index", "delete") and not options.version
        self._unrefreshed: set[str] = set()

    def encode(self, rows: pa.Table, is_deleted: np.ndarray) -> pa.Table:
        return self._documents.encode(rows, is_deleted)

    def send(self, request: Request) -> Sequence[Failure]:
        rows, operation = request.rows, self._operation_for(KEY in request.rows.schema.names)
        indices = rows[INDEX].unique().to_pylist() if INDEX in rows.schema.names else []
        self._unrefreshed.update(indices or [self._options.index])
        pipeline = self._options.pipeline
        query = f"&pipeline={quote(pipeline, '')}" if pipeline else ""
        return self._bulk(_lines(request, operation), query, may_conflict=operation not in _UPDATES)

    def clear(self, version: int, deadline: float) -> None:
        """Unlike a delete by query, this spares newer documents, and lets a replay write again."""
        if self._cluster.call("POST", f"{self._root}/_refresh", allowed=[404]) is None:
            return
        self._unrefreshed.add(self._options.index)
        for hits in self._scroll():
            versioned = {"version": version, "version_type": "external_gte"}
            actions = ({"delete": _identity(hit) | versioned} for hit in hits)
            lines = "".join(f"{json.dumps(action)}\n" for action in actions).encode()
            for failure in self._bulk(lines, "", may_conflict=True):
                kind = Unavailable if failure.is_transient else QueryError
                raise kind(f"Cannot empty {self.place}", detail=failure.reason)

    def published(self) -> None:
        names, self._unrefreshed = self._unrefreshed, set()
        for name in names if self._options.refresh else ():
            with suppress(Unavailable):  # The index refreshes by itself too.
                self._cluster.call("POST", f"/{quote(name)}/_refresh", allowed=[403, 404])

    def _operation_for(self, has_key: bool) -> str:
        if self._is_complete:
            return "index"
        return self._options.operation if has_key else "create"

    def _bulk(self, lines: bytes, query: str, *, may_conflict: bool) -> list[Failure]:
        path = f"{self._root}/_bulk?filter_path=error,errors,items.*.status,items.*.error{query}"
        answer = self._cluster.call("POST", path, lines)
        failures, skipped = [], []
        for row, item in enumerate(answer["items"] if answer["errors"] else ()):
            [outcome] = item.values()
            status, reason = outcome["status"], reason_of(outcome.get("error"))
            if status == _CONFLICT and may_conflict:
                if not self._options.version and _is_from_the_future(reason):
                    failures.append(Failure(row, f"{reason} {_OTHER_VERSIONS}", False))
                continue
            if not reason:
                continue
            # A block, as when a disk is full or a snapshot is restored, is lifted later.
            if status in (*TRANSIENT, _CONFLICT) or "cluster_block_exception" in reason:
                failures.append(Failure(row, reason, True))
            elif not _is_of_document(status, reason):
                failures.append(Failure(row, reason, False))
            elif self._options.on_rejected == "skip":
                skipped.append(reason)
            else:
                failures.append(Failure(row, f"{reason} {_SKIPPING}", False))
        if skipped:
            logging.getLogger(__name__).warning(
                "Skipped %d rows that %s rejected: %s", len(skipped), self.place, skipped[0]
            )
        return failures

    def _scroll(self) -> Iterator[list[dict[str, Any]]]:
        call = self._cluster.call
        page = call(
            "POST", f"{self._root}/_search?scroll=1m&allow_partial_search_results=false", _SCROLL
        )
        try:
            while hits := page["hits"]["hits"]:
                yield hits
                page = call(
                    "POST", "/_search/scroll", {"scroll": "1m", "scroll_id": page["_scroll_id"]}
                )
        finally:
            with suppress(QueryError, KeyError):
                call("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]})


def _is_from_the_future(conflict: str) -> bool:
    """Then it is no newer batch that holds the document, and the row would be lost."""
    found = re.search(r"current version \[(\d+)\] is higher", conflict)
    return found is not None and int(found[1]) > (time.time() + _CLOCKS_DIFFER_S) * SECOND_US


def _is_of_document(status: int, reason: str) -> bool:
    """Whether other documents may well be taken."""
    of_index = ("index_closed", "invalid_index_name", "validation_exception")
    is_missing = reason.startswith("document_missing")
    return is_missing or (status == _REJECTED and not reason.startswith(of_index))


def _identity(hit: dict[str, Any]) -> dict[str, str]:
    routing = {"routing": hit["_routing"]} if "_routing" in hit else {}
    return {"_index": hit["_index"], "_id": hit["_id"]} | routing


def _lines(request: Request, operation: str) -> bytes:
    rows, is_update = request.rows, operation in _UPDATES
    is_deleted = request.is_deleted | (operation == "delete")
    verb = f'{{"{"update" if is_update else operation}":{{'.encode()
    pieces: list[Piece] = [*only_where(is_deleted, b'{"delete":{'), *only_where(~is_deleted, verb)]
    if KEY in rows.schema.names:
        pieces.append(rows[KEY])
    else:
        pieces += [rows[PLACE], b'"_id":"', request.hex_ids(), b'"']
    source: list[Piece] = [rows[SOURCE], b"\n"]
    if is_update:
        pieces.append(b',"retry_on_conflict":3}}\n')
        source = [
            b'{"doc":',
            rows[SOURCE],
            b',"doc_as_upsert":true}\n' if operation == "upsert" else b"}\n",
        ]
    elif operation == "create":
        pieces.append(b"}}\n")
    else:
        versions = rows[VERSION] if VERSION in rows.schema.names else pa.array(request.versions)
        pieces += [
            b',"version_type":"external_gte","version":',
            versions.cast(pa.string()),
            b"}}\n",
        ]
    return bytes_of(joined([*pieces, *only_where(~is_deleted, *source)], len(request)))[0].tobytes()
