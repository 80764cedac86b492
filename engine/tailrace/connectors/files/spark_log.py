"""Reads the log of Spark's file sink. Files that it does not list are from failed attempts."""

import json
import re
from urllib.parse import unquote

from tailrace.errors import BadInput
from tailrace.storage import FileStatus, Store

SPARK_LOG = "_spark_metadata"
_BATCH = re.compile(r"(\d+)(\.compact)?")


def batches_in(store: Store, folder: str) -> dict[int, str]:
    """The files of one of Spark's logs, in order."""
    names = (
        _BATCH.fullmatch(entry.key.removeprefix(f"{folder}/")) for entry in store.entries(folder)
    )
    return dict(sorted((int(name[1]), f"{folder}/{name[0]}") for name in names if name))


def entries_of(store: Store, folder: str, last: int | None = None) -> list[bytes]:
    """The lines of a log up to its batch `last`."""
    keys = [key for n, key in batches_in(store, folder).items() if last is None or n <= last]
    first = max((n for n, key in enumerate(keys) if key.endswith(".compact")), default=0)
    return [line for key in keys[first:] for line in store.get(key).splitlines()[1:]]


class SparkLog:
    def __init__(self, log: Store) -> None:
        self._log = log
        self._read: set[tuple[str, str]] = set()
        self._names: set[str] | None = None

    def allows(self, key: str) -> bool:
        """Whether the log lists the file. Only base names are compared, because folders get
        moved."""
        return self._names is None or key.rpartition("/")[2] in self._names

    def refresh(self, listing: list[FileStatus]) -> None:
        """Reads new log files. On an object store, the given listing already includes them."""
        if self._log.is_object_store:
            exists = any(entry.key.startswith(f"{SPARK_LOG}/") for entry in listing)
        else:
            exists = self._log.exists()
        if not exists:
            self._read, self._names = set(), None
            return
        names = self._names = self._names or set()
        batches = sorted(
            (int(match[1]), bool(match[2]), entry.key, entry.version)
            for entry in self._log.entries()
            if (match := _BATCH.fullmatch(entry.key))
        )
        # A compact file repeats all before it.
        first = max((number for number, is_compact, *_ in batches if is_compact), default=0)
        wanted = [(key, version) for number, _, key, version in batches if number >= first]
        for key, _ in (each for each in wanted if each not in self._read):
            self._apply(key, names)
        self._read = set(wanted)

    def _apply(self, key: str, names: set[str]) -> None:
        try:
            for file in map(json.loads, self._log.get(key).splitlines()[1:]):
                name = unquote(file["path"].rpartition("/")[2])
                (names.discard if file.get("action") == "delete" else names.add)(name)
        except FileNotFoundError:
            return  # Spark has cleaned it away, so a compact file has its names.
        except (ValueError, LookupError, TypeError):
            raise BadInput(
                f"{self._log.url}/{key} is damaged, so the files that Spark committed are not "
                "known. Restore it, or end the path with /* to read every file."
            ) from None
