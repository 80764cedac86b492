"""A Delta table as one writer sees it, and which of that writer's batches it has."""

import re
from collections.abc import Iterator

from tailrace.connectors.delta import history, transaction
from tailrace.connectors.delta.actions import Actions
from tailrace.connectors.delta.folder import TableFolder
from tailrace.connectors.delta.snapshot import Snapshot, latest
from tailrace.connectors.mutable.protocol import Conflict
from tailrace.errors import Refused


class DeltaLog:
    def __init__(self, folder: TableFolder, query_id: str, *, is_stream: bool) -> None:
        self.folder, self._query_id, self._is_stream = folder, query_id, is_stream
        self.snapshot: Snapshot | None = None
        """None while there is no table."""
        self._surviving: dict[str, int] = {}

    @property
    def transactions(self) -> dict[str, int]:
        """Each writer's last version. A stream's own leaves out what a RESTORE has undone."""
        return (self.snapshot.transactions if self.snapshot else {}) | self._surviving

    @property
    def batch(self) -> int:
        """The last batch that the table has from this query, or -1."""
        return self.transactions.get(self._query_id, -1)

    def has(self, batch: int) -> bool:
        """Whether the table already has the batch, by Delta's rule for transaction versions."""
        if batch != self.batch or self._is_stream or not self.snapshot:
            return batch <= self.batch
        for commit in self._newest_first():
            if self._query_id in history.transactions(commit):
                return not history.has_incremented_version(commit)
        # The commit has expired. A write that was recorded one ahead has that number in its file
        # names.
        name = re.compile(rf"(^|/)part-{batch:010}-[-0-9a-f]{{36}}\.snappy\.parquet$")
        if not batch or any(name.search(add["path"]) for add in self.snapshot.files):
            return not batch
        raise Refused(
            f"The Delta table at {self.folder.url} records version {batch} of the txnAppId "
            f"{self._query_id}, but that commit has expired. Earlier releases of Tailrace recorded "
            "txnVersion plus one, so the table may or may not have this write. Nothing was "
            "written. If the table lacks these rows, use a new txnAppId. If it has them, skip "
            "this one write."
        )

    def catch_up(self) -> None:
        """Reads the commits that other writers have added."""
        if (known := self.snapshot) and known.is_intact():
            commits = list(self.folder.commits(known.version + 1))
            self.snapshot = known.after(commits)
            if not any(history.bears_on(self._query_id, each.actions) for each in commits):
                return
        else:
            self.snapshot = known.updated() if known else latest(self.folder)
        self._surviving = {}
        if self._is_stream and self.batch > 0:
            found = history.surviving_transactions(self._newest_first(), self._query_id)
            self._surviving = found or {}

    def commit(self, ours: transaction.Transaction) -> None:
        """Creates the table if there is none. Raises Conflict if that is in the way."""
        if self.snapshot:
            self.follow(transaction.commit(self.snapshot, ours))
        elif created := transaction.create(self.folder, ours):
            self.follow(created)
        else:
            raise Conflict(f"Another writer created {self.folder} first.")

    def follow(self, own: Snapshot) -> None:
        """Takes the version that this writer has just committed."""
        if own.txns.get(self._query_id) is not (self.snapshot or own).txns.get(self._query_id):
            self._surviving = {}
        self.snapshot = own

    def _newest_first(self) -> Iterator[Actions]:
        """The commits that have not expired."""
        newest = self.snapshot.version if self.snapshot else -1
        return (commit.actions for commit in self.folder.commits(range(newest, -1, -1)))
