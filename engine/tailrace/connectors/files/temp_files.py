"""New files that may be about to replace one that was read, as those of `sed -i` are."""

import posixpath
import re

from tailrace.connectors.files.marks import Mark, Marks, is_backup, is_named_as_log
from tailrace.connectors.files.samples import ContentSample
from tailrace.connectors.files.unfinished import GROWING_QUIET_S, QUIET_S
from tailrace.storage import FileStatus, Store

_TEMPORARY = re.compile(r"sed\w{6}|tmp.*|.*\.(tmp|temp|part|filepart|crdownload)")


class TempFiles:
    def __init__(self, store: Store, marks: Marks) -> None:
        self._store, self._marks = store, marks
        self._seen_at: dict[str, float] = {}

    def is_temporary(self, entry: FileStatus, mark: Mark, now_s: float) -> bool:
        """True for a while if the file is open or has a temporary name, and starts like a known
        file."""
        folder, name = posixpath.split(entry.key)
        is_open = not is_named_as_log(name) and self._store.is_open(entry)
        is_named_so = _TEMPORARY.fullmatch(name) or is_backup(name)
        if not (mark.sample and (is_open or (is_named_so and now_s - entry.modified_s < QUIET_S))):
            return False
        signs = {f"{checksum:x}" for checksum in ContentSample.load(mark.sample).first}
        is_alike = any(
            2 * sum(sign in other.sample for sign in signs) >= len(signs) > 0
            for other in self._marks.in_folder(folder)
            if other.sample and other.key != entry.key
        )
        if not is_alike:
            return False
        self._seen_at = {
            k: at for k, at in self._seen_at.items() if now_s - at < 2 * GROWING_QUIET_S
        }
        return now_s - self._seen_at.setdefault(entry.key, now_s) < GROWING_QUIET_S
