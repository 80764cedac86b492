"""Finding the commits and checkpoints that a log has."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from tailrace.connectors.delta.folder import LOG, TableFolder
from tailrace.storage import FileStatus

LAST_CHECKPOINT = f"{LOG}/_last_checkpoint"
_VERSIONED = re.compile(rf"{LOG}/([0-9]{{20}})\.([^/]+)")
_CHECKPOINT = re.compile(r"checkpoint(?:\.[0-9]{10}\.([0-9]{10})|\.[-\w]+)?\.(?:parquet|json)")


class Checkpoint(NamedTuple):
    version: int
    parts: list[FileStatus]


def checkpoint_key(version: int) -> str:
    return f"{LOG}/{version:020}.checkpoint.parquet"


@dataclass(frozen=True)
class Listing:
    """It costs as much as the log is long, so no batch asks for one."""

    commits: dict[int, FileStatus]
    checkpoints: list[Checkpoint]
    """The complete ones, oldest first."""
    files: list[tuple[int, str]]
    """Every key that belongs to a version, oldest first."""

    @classmethod
    def of(cls, folder: TableFolder) -> Self:
        commits, files = {}, []
        parts: dict[tuple[int, int, str], list[FileStatus]] = defaultdict(list)
        for entry in sorted(folder.store.entries(LOG, lambda _: False), key=lambda e: e.key):
            if named := _VERSIONED.fullmatch(entry.key):
                files.append((version := int(named[1]), entry.key))
                if named[2] == "json":
                    commits[version] = entry
                elif entry.size and (found := _CHECKPOINT.fullmatch(named[2])):
                    parts[version, int(found[1] or 1), found[1] or named[2]].append(entry)
        whole = [Checkpoint(key[0], found) for key, found in parts.items() if len(found) == key[1]]
        return cls(commits, whole, files)

    @property
    def newest(self) -> int:
        """-1 if there is no table."""
        return max([-1, *self.commits, *(each.version for each in self.checkpoints)])

    @property
    def oldest_whole(self) -> int:
        """The first version whose files can still be worked out."""
        return 0 if 0 in self.commits or not self.checkpoints else self.checkpoints[0].version


def last_checkpoint(folder: TableFolder) -> Checkpoint | None:
    """The one that `_last_checkpoint` names, if it is there. That file is only a hint."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        hint = json.loads(folder.store.get(LAST_CHECKPOINT))
        version, count = int(hint["version"]), hint.get("parts") or 1
        keys = [checkpoint_key(version)]
        if newer_kind := hint.get("v2Checkpoint"):
            keys = [f"{LOG}/{newer_kind['path'].rpartition('/')[2]}"]
        elif count > 1:
            stem = keys[0].removesuffix(".parquet")
            keys = [f"{stem}.{n + 1:010}.{count:010}.parquet" for n in range(count)]
        parts = [part for part in map(folder.store.stat, keys) if part and part.size]
        if len(parts) == len(keys):
            return Checkpoint(version, parts)
    return None
