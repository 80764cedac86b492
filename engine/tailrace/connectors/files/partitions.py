"""Partition columns, which come from folder names such as `day=2024-03-01/part-0.json`.

A folder's name cannot hold an empty or a very long value. A file with such a value gets a flag in
its name, and a note file beside it holds the value.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from tailrace.connectors.files.metadata import METADATA, metadata_of
from tailrace.errors import BadInput, excerpt
from tailrace.formats import csv_values
from tailrace.formats.decoding import Request
from tailrace.storage import Store

MAX_NAME_BYTES = 64
MAX_COLUMNS = 8
NOTED = "-noted"
_NULL = "__HIVE_DEFAULT_PARTITION__"
_NOTED_FILE = re.compile(rf"(.*/)(part-[^/.]*{NOTED})\.[^/]*", re.DOTALL)
# Spark's list, and what would hide a folder or read as null.
_ESCAPED = re.compile(rf"""[\x00-\x1f"#%'*/:=?\\\x7f{{\[\]^]|\A_(?={_NULL[1:]}\Z)""")
_FOLDER_BYTES, _PATH_BYTES = 255, 768  # A disk's limit for a name, and most of S3's for a key.


def escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text)


def folder_for(values: Mapping[str, str | None]) -> tuple[str, dict[str, str]]:
    """The folder, with a final slash, and any values that its name cannot hold."""
    most, folder, omitted = min(_FOLDER_BYTES, _PATH_BYTES // max(1, len(values))), "", {}
    for column, value in values.items():
        name = re.sub(r"\A\.", "%2E", escaped(column))
        whole = f"{name}={escaped(value) if value else _NULL}".encode()
        if value == "" or (value and len(whole) > most):
            omitted[column] = value
        if value and len(whole) > most:
            beginning = re.sub("%.?$", "", whole[: most - 17].decode(errors="ignore"))
            whole = f"{beginning}~{hashlib.sha256(whole).hexdigest()[:16]}".encode()
        folder += f"{whole.decode()}/"
    return folder, omitted


def values_file_of(key: str) -> str | None:
    found = _NOTED_FILE.fullmatch(key)
    return found and f"{found[1]}_{found[2]}.values"


def values_in(folder: str) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in folder.encode(errors="replace").decode().split("/"))
    return {
        unquote(column): None if text == _NULL else unquote(text)
        for column, equals, text in pairs
        if column and equals
    }


class Partition:
    """As in Spark, a folder's value wins over a column of the same name in the file."""

    def __init__(self, store: Store, key: str, format_name: str, request: Request) -> None:
        self._request = request
        given = values_in(key.rpartition("/")[0])
        if note := values_file_of(key):
            given |= {name: text for name, text in _read_note(store, note).items() if name in given}
        texts = {column.lower(): text for column, text in given.items()}
        for field in request.schema[1:] if format_name in ("text", "binary") else ():
            if field.name.lower() not in texts:
                raise BadInput(
                    f"{store.url}/{key} is below no folder {field.name}=VALUE, and the format "
                    f"{format_name} fills only the first column. Correct the schema or the format."
                )
        # The format's options apply to file content, not to folder names.
        plain = Request(fields=(), zone=request.zone)
        self._values: dict[str, pa.Scalar] = {}
        if METADATA in request.fields and METADATA not in request.schema:
            self._values[METADATA.name] = metadata_of(store, key)
        for field in request.fields:
            if field.name.lower() in texts and not field.type.is_nested:
                text = texts[field.name.lower()]
                if text and field.type.is_float:
                    text = re.sub(r"(?<=[\d.])[dDfF]\Z", "", text)  # As Java reads it.
                values, mismatches = csv_values.convert(
                    pa.array([text], pa.string()), field.type, plain
                )
                if mismatches[0].as_py():
                    reason = f"{excerpt(text or '')} is not {field.type}"
                    raise BadInput(f"In the folder of {store.url}/{key}, {reason}.")
                self._values[field.name] = values[0]
        self.within_file = replace(
            request,
            fields=tuple(field for field in request.fields if field.name not in self._values),
            schema=tuple(
                field
                for field in request.schema
                if field.name.lower() not in texts or field.type.is_nested
            ),
        )

    def complete(self, table: pa.Table) -> pa.Table:
        if not self._values:
            return table
        columns = [
            pa.repeat(self._values[f.name], len(table)) if f.name in self._values else table[f.name]
            for f in self._request.fields
        ]
        return self._request.table(columns, len(table))


def _read_note(store: Store, key: str) -> dict[str, str]:
    try:
        return {name: str(text) for name, text in json.loads(store.get(key)).items()}
    except (FileNotFoundError, ValueError, AttributeError):
        raise BadInput(
            f"{store.url}/{key} is missing or damaged. It holds the partition values of the file "
            "of that name. FileText it along with that file."
        ) from None
