"""The dead letters that have been published as files."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.checkpoint.records import Json
from tailrace.errors import QueryError
from tailrace.inspection.reader import Checkpoint
from tailrace.storage import FileStatus, Store

TABLE = "dead_letters"
_TEXTS = ("source", "position", "reason", "record", "recordBase64")
FIELDS = (dt.Field("batch", dt.BIGINT), *(dt.Field(name, dt.STRING) for name in _TEXTS))


def summary_of(checkpoint: Checkpoint) -> Json:
    if (given := checkpoint.dead_letters) and given.kafka:
        return {"topic": given.kafka.topic}
    files = _files(store := _folder(checkpoint))
    return {"path": store.url, "files": len(files), "bytes": sum(each.size for each in files)}


def reader_of(checkpoint: Checkpoint) -> "DeadLetterReader":
    if (given := checkpoint.dead_letters) and given.kafka:
        raise QueryError(f"The dead letters are in the Kafka topic {given.kafka.topic}. Read that.")
    return DeadLetterReader(_folder(checkpoint))


class DeadLetterReader:
    def __init__(self, folder: Store) -> None:
        self._folder, self._files = folder, _files(folder)

    def rows(self, positions: list[int]) -> Iterator[pa.Table]:
        for file in self._files:
            with suppress(FileNotFoundError):  # A user may have removed the file.
                yield self._read(file.key).select(positions)

    def _read(self, key: str) -> pa.Table:
        """Avoids Arrow's reader, which rejects the lone surrogates that a reason may quote."""
        try:
            letters = [json.loads(line) for line in self._folder.get(key).splitlines()]
            texts = (
                [x[name].encode(errors="replace") if name in x else None for x in letters]
                for name in _TEXTS
            )
            columns = [[int(key.split("-")[1])] * len(letters), *texts]
        except (ValueError, TypeError, AttributeError):
            raise QueryError(f"{self._folder.url}/{key} is not a file of dead letters.") from None
        return pa.table(columns, schema=dt.arrow_schema(FIELDS))


def _folder(checkpoint: Checkpoint) -> Store:
    given = checkpoint.dead_letters
    own = f"{checkpoint.url}/dead-letters"
    return checkpoint.storage.open(given.files.path if given and given.files else own)


def _files(folder: Store) -> list[FileStatus]:
    found = (e for e in folder.entries() if re.fullmatch(r"part-[0-9]{10}-[^/]*\.json", e.key))
    return sorted(found, key=lambda entry: entry.key)
