"""Going on with a file that was written anew under its name, so that no record comes twice."""

from tailrace.connectors.files import compression, content, predecessors, rotation
from tailrace.connectors.files.comparison import (
    Change,
    Comparison,
    Rewrite,
    has_same_trailer,
)
from tailrace.connectors.files.listing import FileSet
from tailrace.connectors.files.marks import Mark, Marks, is_named_as_log
from tailrace.connectors.files.rotation import Copy, Undecided
from tailrace.connectors.files.samples import Sampler
from tailrace.connectors.files.unfinished import GROWING_QUIET_S, Ends, finished_length
from tailrace.connectors.protocols.sources import SourceContext
from tailrace.errors import BadInput, QueryError
from tailrace.storage import Entry


class PassedOver(Exception):
    """This version of the file holds nothing to read."""


class Rewrites:
    def __init__(self, context: SourceContext, files: FileSet, marks: Marks, ends: Ends) -> None:
        assert context.spec.files
        self._context, self._options, self._marks = context, context.spec.files, marks
        self._files, self._store, self._ends = files, files.store, ends
        self._sampler = Sampler(context.spec)
        self._comparison = Comparison(context.spec, self._sampler)

    def of_twin(self, entry: Entry) -> tuple[Mark, Copy] | None:
        """As `continuation`, for a file that was read before it was packed or unpacked."""
        plain = compression.plain_name(entry.key)
        names = [plain] if plain != entry.key else [plain + end for end in compression.ENDINGS]
        mark = next(filter(None, map(self._marks.at, names)), None)
        if not mark or self._marks.has_moved(mark):
            return None
        if mark.is_unpacked and self._marks.at(entry.key):
            return None  # It was made from an earlier file of this name.
        if not (text := rotation.text_of(self._store, entry)):
            return None
        is_open = self._store.is_open(entry)
        rewrite = self._comparison.rewrite(mark, entry, text, is_quiet=not is_open)
        if (
            is_open
            and rewrite.change in (Change.BEHIND, Change.EDITED)
            and not is_named_as_log(plain)
        ):
            raise Undecided
        is_edited = rewrite.change is Change.EDITED and not is_named_as_log(plain)
        if rewrite.change is Change.REPACKED or (is_edited and not self._store.stat(mark.key)):
            return self._going_on(entry, mark, text, rewrite)
        return None

    def continuation(self, entry: Entry, mark: Mark) -> tuple[Mark, Copy] | None:
        """A mark for what was read, in terms of the file as it is. None if all of it is new."""
        if self._store.is_remote and self._store.is_open(entry):
            raise Undecided  # Its last block cannot be read, so it only seems to have changed.
        if compression.is_packed(entry.key):
            now = self._sampler.ending_at(self._store, entry.key, entry.size, mark)
            if has_same_trailer(mark, now):
                return now, Copy(self._store, entry.key, entry.size)
        text = self._text_of(entry)
        return self._going_on(entry, mark, text, self._rewrite(entry, mark, text))

    def _going_on(
        self, entry: Entry, mark: Mark, text: Copy, rewrite: Rewrite
    ) -> tuple[Mark, Copy] | None:
        name, (change, read_to) = f"{self._store.url}/{entry.key}", rewrite
        if change is Change.BEHIND:
            if not self._ends.is_quiet(entry):
                raise Undecided
            self._context.warn(
                f"{name} starts as before, but is shorter than the {mark.offset:,} bytes that were "
                "read. Reading goes on once it is longer."
            )
            raise PassedOver
        if change is Change.REPLACED:
            self._require_nothing_lost(mark)
        if change is Change.REPLACED or (
            change is Change.EDITED and self._options.on_edit == "reread"
        ):
            self._context.warn(f"{name} was replaced, so it is read as a new file.")
            return None
        if change is Change.EDITED:
            self._require_edit_allowed(name, is_followed=read_to is not None)
        if read_to is None:
            raise PassedOver
        # Its new length is no sign that it grows.
        mark = mark._replace(is_unpacked=text.key != entry.key, size=text.length)
        return self._sampler.ending_at(text.store, text.key, read_to, mark), text

    def _text_of(self, entry: Entry) -> Copy:
        """Half a packed or Parquet file cannot be compared with anything."""
        text, spec = rotation.text_of(self._store, entry), self._context.spec
        if text and (spec.format_name != "parquet" or finished_length(self._store, entry, 0, spec)):
            return text
        if not self._ends.is_quiet(entry):
            raise Undecided
        self._context.warn(
            f"{self._store.url}/{entry.key} was written again, but is not whole. It is left out "
            "until it is."
        )
        raise PassedOver

    def _rewrite(self, entry: Entry, mark: Mark, text: Copy) -> Rewrite:
        is_log = mark.has_grown or is_named_as_log(entry.key)
        is_quiet = self._ends.is_quiet(entry)
        rewrite = self._comparison.rewrite(mark, entry, text, is_quiet=is_quiet)
        is_short, is_open = text.length < mark.offset, self._store.is_open(entry)
        if rewrite.change is Change.REPLACED:
            # So far it may only hold the records that were edited. A log is not kept waiting.
            is_early = is_open and is_short and text.length < content.SAMPLE_BYTES
            has_waited = is_log and self._ends.age_s(entry.modified_s) >= GROWING_QUIET_S
            if not is_early or has_waited or is_named_as_log(entry.key):
                return rewrite
        if is_log and self._files.is_local and predecessors.find(self._files, mark).is_rotated:
            return Rewrite(Change.REPLACED)  # However alike they are.
        if is_open and (is_short or not is_log):
            raise Undecided
        if not (is_log or self._store.is_object_store) and self._store.stat(entry.key) != entry:
            raise Undecided
        return rewrite

    def _require_nothing_lost(self, mark: Mark) -> None:
        if not self._files.is_local or not content.is_of_text(mark):
            return
        name, found = f"{self._store.url}/{mark.key}", predecessors.find(self._files, mark)
        if found.unread:
            loss = f"{name} was rotated to {found.unread}, where its unread lines are not read."
        elif not found.is_found and mark.key in self._marks.unwatched_logs:
            loss = (
                f"{name} was replaced while the query was not looking, so any lines after its "
                f"first {mark.offset:,} bytes were not read."
            )
        else:
            return
        if self._options.fail_on_data_loss:
            raise QueryError(
                f"{loss} Put the rotated files beside it, plain or packed with gzip, bzip2, xz or "
                f"zstd, under names such as {mark.key.rpartition('/')[2]}.1. Or set "
                f"files.failOnDataLoss to false on the source {self._context.spec.name} to go on "
                "without those lines."
            )
        self._context.warn(loss)

    def _require_edit_allowed(self, name: str, *, is_followed: bool) -> None:
        if self._options.on_edit == "fail":
            raise BadInput(
                f"{name} was edited within the part that was read, so reading it again would "
                "repeat rows. Put it back as it was, or remove it. Or, on the source "
                f"{self._context.spec.name}, set files.onEdit to ignore to go on without the edit, "
                "or to reread to read the whole file again."
            )
        outcome = "Only lines after that part are read" if is_followed else "It is left out"
        self._context.warn(f"{name} was edited within the part that was read. {outcome}.")
