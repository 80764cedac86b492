"""Checks a destination's markers against the checkpoint.

A destination records a marker with each batch, and the batch's commit records the same one. They
disagree if either was restored to an earlier state, or if the checkpoint was deleted or copied.
Continuing would then repeat rows or leave a gap.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from tailrace.checkpoint.records import Commit, Marker, Origin, Receipt
from tailrace.errors import Refused

RUN_ID_DIGITS = 12
"""Hexadecimal digits. Few enough that a run's id fits in a BIGINT."""
_STREAM_ID = re.compile("[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}")
"""A random UUID. The id of a `DataFrame.write` is a UUID of another version, or the user's."""
_UNTRACEABLE = "unknown-sources"
"""The `acceptOutput` value for all writers with no lineage. A destination may have very many."""
HasRows = Callable[[str, int], bool]
"""Whether a destination may still hold rows of the query with this id, from after this batch."""


class UnknownOutput(Refused):
    """A destination has rows that the checkpoint does not know."""


@dataclass(frozen=True, kw_only=True)
class WriterIdentity:
    """The identity of the run that writes."""

    signature: Marker
    """Its marker, without a batch number."""
    checkpoint: str
    origin: Origin | None
    accepted: Collection[str]
    require_owner: Callable[[], None]


def own_lineage(query_id: str) -> str:
    """The lineage entry that a query shares with those that start from its savepoints."""
    return query_id[:12]


class Guard:
    """Guards one destination. The engine tells it of each commit, and the sink calls `check`."""

    def __init__(self, place: str, identity: WriterIdentity) -> None:
        self.place, self.identity, self.query_id = place, identity, identity.signature.query_id
        self.unpublished: Marker | None = None
        """The last commit's marker, if its rows may not have been published yet."""
        self._last: Marker | None = None
        """The marker of the last batch that was published here."""
        self._batch, self._is_first = 0, True
        self._known: list[Marker | None] = []
        self._others = {identity.origin.query_id: identity.origin.batch} if identity.origin else {}

    @property
    def last_batch(self) -> int:
        return self._last.batch if self._last else 0

    @property
    def is_new(self) -> bool:
        """Whether the checkpoint has no commits yet, and so may be replacing a deleted one."""
        return self._batch == 0

    def follow(self, commit: Commit, *, is_published: bool) -> None:
        receipt = commit.receipts.get(self.place, Receipt())
        own = receipt.marker if receipt.marker and self.is_own(receipt.marker) else None
        is_pending = own is not None and own.batch == commit.batch and not is_published
        self.unpublished, self._last = (own, receipt.before) if is_pending else (None, own)
        self._batch, self._is_first = commit.batch, own is None
        self._known = [each.marker for each in commit.receipts.values()]
        for query_id, batch in receipt.others.items():
            self._others[query_id] = max(batch, self._others.get(query_id, 0))

    def marker(self, batch: int) -> Marker:
        """The marker to record with a batch's rows."""
        marker = self.identity.signature.at(batch)
        if batch > self._batch:
            return marker
        # An earlier run may have committed it, and that commit may have no receipt.
        return marker.model_copy(
            update={"run_id": self.unpublished.run_id if self.unpublished else ""}
        )

    def receipt(self, batch: int, *, has_output: bool) -> Receipt:
        if has_output:
            return Receipt(marker=_bare(self.marker(batch)), before=self._last, others=self._others)
        return Receipt(marker=self._last, others=self._others)

    def is_own(self, marker: Marker) -> bool:
        return marker.query_id == self.query_id

    def is_related(self, marker: Marker) -> bool:
        """Whether the marker is from another query whose rows this one would repeat."""
        # A marker with no lineage may be for another table, so it counts only before our first
        # write.
        fallback = [own_lineage(marker.query_id)] if self._is_first else []
        lineage = set(marker.lineage or fallback)
        return not (self.is_own(marker) or lineage.isdisjoint(self.identity.signature.lineage))

    def untraceable(self, found: Collection[Marker]) -> list[Marker]:
        """The markers of streams with no recorded lineage. A new checkpoint might repeat their
        rows."""
        traced = {self.query_id, *(marker.query_id for marker in found if marker.lineage)}
        others = (marker for marker in found if marker.query_id not in traced)
        return [m for m in others if self.is_new and _STREAM_ID.fullmatch(m.query_id)]

    def unknown(self, found: Collection[Marker]) -> list[Marker]:
        """This query's markers that were written from another copy of its checkpoint."""
        own = list(filter(self.is_own, found))
        first = self.last_batch + 1 if self._last in [*map(_bare, own)] else self.last_batch
        return [
            marker
            for marker in own
            if marker.batch >= first
            and _bare(marker) not in self._known
            and (marker.run_id or marker.batch > self._batch)
        ]

    def check(
        self,
        found: Collection[Marker],
        has_rows: HasRows = lambda query_id, batch: True,
        *,
        may_empty: bool = False,
        may_lose: bool = False,
    ) -> None:
        """Raises unless the markers are as the checkpoint expects.

        `may_empty` allows a destination that has lost all of this query's markers. `may_lose` also
        allows one that has gone back to an earlier batch.
        """
        if unknown := self.unknown(found):
            # If this driver was replaced, the markers are its successor's.
            self.identity.require_owner()
            raise self._old_copy(max(marker.batch for marker in unknown))
        own = (_bare(marker) for marker in found if self.is_own(marker))
        newest = max(own, key=lambda marker: marker.batch, default=None)
        batch = newest.batch if newest else 0
        if batch < self.last_batch and (newest or not may_empty):
            if not (may_lose or self._loss in self.identity.accepted):
                raise self._gone_back(batch)
            self._last = newest
        elif batch > self.last_batch and not self.unpublished:
            self._last = newest
        for other in sorted(filter(self.is_related, found), key=lambda marker: -marker.batch):
            if other.batch > (known := self._others.get(other.query_id, 0)):
                if other.query_id not in self.identity.accepted and has_rows(other.query_id, known):
                    raise self._written_before(other, known)
                self._others[other.query_id] = other.batch
        doubtful = {marker.query_id for marker in self.untraceable(found)}
        if _UNTRACEABLE not in self.identity.accepted:
            for query_id in sorted(doubtful - {*self.identity.accepted, *self._others}):
                if has_rows(query_id, 0):
                    raise self._untraceable(query_id)

    @property
    def _loss(self) -> str:
        """The `acceptOutput` value for lost output. It does not depend on the last commit's
        seal."""
        return f"{self.query_id}-{self.unpublished.batch if self.unpublished else self.last_batch}"

    def _old_copy(self, batch: int) -> UnknownOutput:
        return UnknownOutput(
            f"Batch {batch} of this query, {self.query_id}, is in {self.place}, but the "
            f"checkpoint at {self.identity.checkpoint} did not write it. So that is an old copy, "
            "or one of two, and going on would repeat rows. Run from the newest copy. If it is "
            "lost, empty the output and delete this checkpoint to start over, or take a savepoint "
            "of this one and start from that with a new sink."
        )

    def _gone_back(self, batch: int) -> Refused:
        return Refused(
            f"This query wrote batch {self.last_batch} to {self.place}, which now has "
            f"{f'only those up to {batch}' if batch else 'none of its batches'}. It has gone back, "
            "as after a failover or a restore, and going on would leave a gap. Bring back its "
            "newest state, or empty it and delete the checkpoint to start over. To go on with the "
            f"gap, {_accepting(self._loss)}."
        )

    def _written_before(self, other: Marker, known: int) -> UnknownOutput:
        rows = f"rows from after batch {known}" if known else "rows"
        return UnknownOutput(
            f"The query {other.query_id} has written {rows} to {self.place} from the same sources, "
            f"which the checkpoint at {self.identity.checkpoint} does not know of. Going on would "
            "repeat them. Run from that query's checkpoint, empty the output (in a folder, "
            "_staging too), or use a new sink. "
            f"To keep those rows and add to them, {_accepting(other.query_id)}."
        )

    def _untraceable(self, query_id: str) -> UnknownOutput:
        return UnknownOutput(
            f"The query {query_id} may have written to {self.place}, and did not record its "
            "sources there, because it ran without a lasting checkpoint or on an earlier release. "
            f"The checkpoint at {self.identity.checkpoint} is new, so if this query has the same "
            "sources, it would repeat those rows. Run from that query's checkpoint, empty the "
            "output, or use a new sink. To keep those rows and add to them, "
            f"{_accepting(_UNTRACEABLE)}."
        )


def _bare(marker: Marker) -> Marker:
    """The marker without its lineage, which changes with the SQL and so is not compared."""
    return Marker(query_id=marker.query_id, batch=marker.batch, run_id=marker.run_id)


def _accepting(value: str) -> str:
    return (
        f'add "{value}" to spec.checkpoint.acceptOutput, or in PySpark give it as the option '
        "acceptOutput of writeStream"
    )
