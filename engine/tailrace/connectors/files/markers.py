"""The markers of an output folder, in `_tailrace/`.

A marker's name holds all of its data. On a disk it is an empty folder, so no reader takes it for
data. A run adds its marker, looks for others, and only then publishes. So if two runs would write
the same rows, at least one sees the other in time.
"""

import re
from collections.abc import Iterable
from functools import cache

from tailrace.checkpoint.blobs import leading_number
from tailrace.checkpoint.cleanup import discard
from tailrace.checkpoint.records import Marker, StagedFile
from tailrace.connectors.files import staging
from tailrace.connectors.files.listing import is_visible
from tailrace.connectors.guard import Guard, UnknownOutput
from tailrace.errors import Refused, Unavailable
from tailrace.storage import Store
from tailrace.storage.local import LocalStore

FOLDER = "_tailrace"
_KEY = re.compile(rf"{FOLDER}/_(\w+)-([0-9]+)-(\w+)((?:-\w+)*)")


class MarkerFolder:
    def __init__(self, store: Store) -> None:
        self._store, self._disk = store, store if isinstance(store, LocalStore) else None

    def read(self) -> list[Marker]:
        disk = self._disk
        keys = disk.folders(FOLDER) if disk else [e.key for e in self._store.entries(FOLDER)]
        return [
            Marker(query_id=m[1], batch=int(m[2]), run_id=m[3], lineage=m[4].split("-")[1:])
            for m in filter(None, map(_KEY.fullmatch, keys))
        ]

    def add(self, marker: Marker) -> None:
        if self._disk:
            self._disk.make_folder(_key(marker))
        else:
            self._store.put(_key(marker), b"")

    def remove(self, markers: Iterable[Marker]) -> None:
        if self._disk:
            self._disk.delete_folders(map(_key, markers))
        else:
            discard(self._store, map(_key, markers))


def _key(marker: Marker) -> str:
    parts = [marker.query_id, f"{marker.batch:010}", marker.run_id, *marker.lineage]
    return f"{FOLDER}/_{'-'.join(parts)}"  # Hidden even from a reader whose glob names the folder.


class GuardedFolder:
    def __init__(self, store: Store, guard: Guard, *, has_named_files: bool) -> None:
        """`has_named_files` is true for a sink, whose file names hold the query and the batch."""
        self._store, self.guard, self._has_named_files = store, guard, has_named_files
        self._markers = MarkerFolder(store)
        self._found: list[Marker] = []
        self._has_started = False

    def recover(self, batch: int) -> None:
        self._found = self._markers.read()
        if self._has_started:
            self.guard.check(self._found, may_empty=True)
        else:
            self._start(batch)
            self._has_started = True

    def prepare(self) -> None:
        """Checks the markers before the commit too, on a local disk, where listing is cheap."""
        if not self._store.is_remote:
            self.guard.check(self._markers.read(), may_empty=True)

    def claim(self, file: StagedFile) -> None:
        """Adds a commit's marker before its files are published. `file` is any one of them."""
        guard = self.guard
        if (
            not guard.unpublished
            or (marker := guard.marker(guard.unpublished.batch)) in self._found
        ):
            return
        self._markers.add(marker)
        self._found = self._markers.read()
        try:
            guard.check([each for each in self._found if each != marker], may_empty=True)
        except Refused as error:
            # If the file is gone, a copy of the checkpoint has published this commit.
            if self._store.stat(file.staged_key):
                self._remove([marker])
            # The other query may back off too, so recovery checks again.
            if isinstance(error, UnknownOutput):
                raise Unavailable(f"Another run is writing to {guard.place}.") from None
            raise

    def tidy(self) -> None:
        """Removes stale staged files. Those after the last marker may be another checkpoint
        copy's."""
        guard, last = self.guard, self.guard.last_batch
        self._markers.remove(m for m in self._found if guard.is_own(m) and m.batch < last)
        staging.discard_staged(self._store, guard.query_id, last)

    def _start(self, batch: int) -> None:
        """The first check of a run. A marker whose files have all been removed is ignored."""
        guard, written, own_id = self.guard, cache(self._newest_batches), self.guard.query_id
        doubtful = [*guard.unknown(self._found), *filter(guard.is_related, self._found)]
        # Checked first, because staged files turn into published ones.
        coming = list(filter(self._has_staged_files, doubtful))

        def has_rows(query_id: str, after: int) -> bool:
            rows = [*written().items(), *((marker.query_id, marker.batch) for marker in coming)]
            return any(n > after for owner, n in rows if owner in (query_id, None))

        batches = {marker.batch for marker in guard.unknown(self._found)}
        if batches and not has_rows(own_id, min(batch, min(batches) - 1)):
            self._remove(guard.unknown(self._found))
        found = list(self._found)
        # The query's files were written without markers.
        if batch and not any(map(guard.is_own, found)):
            named = (Marker(query_id=owner, batch=n) for owner, n in written().items() if owner)
            found += [
                marker for marker in named if marker.batch > batch or not guard.is_own(marker)
            ]
        elif guard.is_new and self._has_named_files:
            marked = {marker.query_id for marker in found}
            unmarked = ((owner, n) for owner, n in written().items() if owner not in marked)
            found += [Marker(query_id=owner, batch=n) for owner, n in unmarked if owner]
        guard.check(found, has_rows, may_empty=True)

    def _has_staged_files(self, marker: Marker) -> bool:
        """Whether the run that left the marker has staged files, which it may still publish."""
        staged = self._store.entries(staging.folder_of(marker.query_id))
        return any(leading_number(file.key) == marker.batch for file in staged)

    def _remove(self, markers: list[Marker]) -> None:
        # A replaced driver must not remove its successor's markers.
        self.guard.identity.require_owner()
        self._markers.remove(markers)
        self._found = [marker for marker in self._found if marker not in markers]

    def _newest_batches(self) -> dict[str | None, int]:
        """The newest batch of each query that has files here. A DStream's files name neither."""
        entries = self._store.entries(enter=lambda folder: is_visible(f"{folder}/"))
        keys = [entry.key for entry in entries if is_visible(entry.key)]
        if not self._has_named_files:
            return {None: 2**63} if keys else {}
        return dict(sorted(filter(None, map(staging.owner_and_batch, keys))))
