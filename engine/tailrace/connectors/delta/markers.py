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
        self._log, self._guard, self._folder = log, guard, MarkerFolder(log.folder.store)
        self._run_key = f"{guard.query_id}-run"
        self._related: list[Marker] = []
        self._unlisted: list[Marker] = []
        self._writers: set[str] | None = None
        self._is_listed = False

    def forget_writers(self) -> None:
        self._writers = None

    def check(self) -> None:
        snapshot, recorded = self._log.snapshot, self._log.transactions
        if self._writers is None or not self._writers.issuperset(recorded):
            self._look_for_writers(set(recorded))
        found = [m.at(recorded[m.query_id]) for m in self._related if m.query_id in recorded]
        if (batch := self._log.batch) > 0:
            run = recorded.get(self._run_key)
            run_id = f"{run:0{RUN_ID_DIGITS}x}" if run else ""
            found.append(Marker(query_id=self._guard.query_id, batch=batch, run_id=run_id))
        if self._guard.is_new:
            found += self._guard.untraceable(self._unlisted)
        expires = bool(snapshot and _EXPIRY in snapshot.settings)
        self._guard.check(found, lambda *_: bool(snapshot and snapshot.files), may_empty=expires)

    def for_batch(self, batch: int) -> dict[str, int]:
        """The transactions to commit along with the batch's own."""
        if not self._is_listed:
            self._folder.add(self._entry)
            self._is_listed = True
        return {self._run_key: int(self._guard.marker(batch).run_id or "0", 16)}

    def _look_for_writers(self, recorded: set[str]) -> None:
        """The folder is read after the log, because a query adds its marker before it writes."""
        origin, listed = self._guard.identity.origin, self._folder.read()
        unlisted = recorded - {marker.query_id for marker in listed}
        self._unlisted = [Marker(query_id=writer, batch=1) for writer in unlisted]
        if origin:
            listed.append(Marker(query_id=origin.query_id, batch=0))
        self._is_listed = self._entry in listed
        self._related = list(filter(self._guard.is_related, listed))
        self._writers = {*recorded, self._guard.query_id, self._run_key}

    @property
    def _entry(self) -> Marker:
        return self._guard.identity.signature.model_copy(update={"run_id": "0"})
