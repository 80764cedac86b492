"""A Delta table's markers.

A query's batch and run are transactions in the log. Its lineage does not fit there, so it goes in
the same marker folder as a files sink uses. VACUUM skips that folder.
"""

from tailrace.checkpoint.records import Marker
from tailrace.connectors.delta.log import DeltaLog
from tailrace.connectors.files.markers import MarkerFolder
from tailrace.connectors.guard import RUN_ID_DIGITS, Guard

_EXPIRY = "delta.setTransactionRetentionDuration"


class DeltaMarkers:
    def __init__(self, log: DeltaLog, guard: Guard) -> None:
        self._log, self._guard, self._folder = log, guard, MarkerFolder(log.store)
        self._run_key = f"{guard.query_id}-run"
        self._related: list[Marker] = []
        self._writers: set[str] = set()
        self._is_listed = False
        self._unlisted: list[Marker] | None = None

    def look_for_writers(self) -> None:
        """Finds related queries. Call it before loading the log, and when the log shows a new
        writer."""
        origin, listed = self._guard.identity.origin, self._folder.read()
        if origin:
            listed.append(Marker(query_id=origin.query_id, batch=0))
        self._is_listed = self._entry in listed
        self._related = list(filter(self._guard.is_related, listed))
        self._log.watched |= {self._run_key, *(marker.query_id for marker in self._related)}
        self._writers = {*self._log.watched, *self._log.transactions}

    def check(self) -> None:
        log, recorded = self._log, self._log.transactions
        if not self._writers.issuperset(recorded):
            self.look_for_writers()
        found = [m.at(recorded[m.query_id]) for m in self._related if m.query_id in recorded]
        if log.batch > 0:
            run = recorded.get(self._run_key)
            run_id = f"{run:0{RUN_ID_DIGITS}x}" if run else ""
            found.append(Marker(query_id=self._guard.query_id, batch=log.batch, run_id=run_id))
        if self._guard.is_new and log.version >= 0:
            found += self._unlisted_writers()
        expires = log.version >= 0 and _EXPIRY in log.layout.settings
        self._guard.check(found, lambda *_: bool(log.open().file_uris()), may_empty=expires)

    def for_batch(self, batch: int) -> dict[str, int]:
        """The transactions to commit along with the batch's own."""
        if not self._is_listed:
            self._folder.add(self._entry)
            self._is_listed = True
        return {self._run_key: int(self._guard.marker(batch).run_id or "0", 16)}

    def _unlisted_writers(self) -> list[Marker]:
        if self._unlisted is None:
            # Read before the folder, because a query adds its marker before it writes.
            writers = self._log.all_writers()
            writers -= {marker.query_id for marker in self._folder.read()}
            self._unlisted = [Marker(query_id=writer, batch=1) for writer in writers]
        return self._guard.untraceable(self._unlisted)

    @property
    def _entry(self) -> Marker:
        return self._guard.identity.signature.model_copy(update={"run_id": "0"})
