"""Deletion vectors: the positions of a file's rows that are no longer in the table."""

import base64
import string
import uuid
import zlib

import numpy as np
from numpy.typing import NDArray

from tailrace.checkpoint.records import Json
from tailrace.connectors.delta.folder import TableFolder
from tailrace.errors import QueryError, requires_extra

Positions = NDArray[np.int64]
_PORTABLE, _NATIVE = (n.to_bytes(4, "little") for n in (1681511377, 1681511376))
_UUID_CHARS = 20
# Python has Z85 only from 3.13. It is Base85 with another alphabet.
_FROM_Z85 = str.maketrans(
    string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def path_of(vector: Json) -> str | None:
    """Its file, spelled as the log's paths are. None if it is inline."""
    text: str = vector["pathOrInlineDv"]
    if vector["storageType"] != "u":
        return text if vector["storageType"] == "p" else None
    prefix, name = text[:-_UUID_CHARS], uuid.UUID(bytes=_decoded(text[-_UUID_CHARS:]))
    return f"{prefix}{prefix and '/'}deletion_vector_{name}.bin"


def deleted_rows(folder: TableFolder, vector: Json | None) -> Positions:
    """In ascending order. Raises FileNotFoundError, with the path, if its file has gone."""
    if not vector:
        return np.empty(0, np.int64)
    size, path = vector["sizeInBytes"], path_of(vector)
    try:
        data = _stored(folder, path, vector) if path else _decoded(vector["pathOrInlineDv"])
        positions = _positions(data[:size])
        if len(positions) != vector["cardinality"]:
            raise ValueError
    except (ValueError, IndexError):
        raise QueryError(
            f"The deletion vector in {path or 'the log'} of {folder} is damaged. Restore it."
        ) from None
    return positions


def _stored(folder: TableFolder, path: str, vector: Json) -> bytes:
    """The bitmap lies between its length and its checksum."""
    (store, key), start = folder.locate(path), vector.get("offset") or 0
    try:
        framed = store.get_range(key, start, start + vector["sizeInBytes"] + 8)
    except FileNotFoundError:
        raise FileNotFoundError(path) from None
    if zlib.crc32(framed[4:-4]).to_bytes(4, "big") != framed[-4:]:
        raise ValueError
    return framed[4:-4]


def _positions(data: bytes) -> Positions:
    with requires_extra("delta"):
        from pyroaring import BitMap, BitMap64

    if data[:4] == _PORTABLE:
        return np.asarray(BitMap64.deserialize(data[4:]).to_array(), np.int64)
    if data[:4] != _NATIVE:
        raise ValueError
    parts, at = [np.empty(0, np.int64)], 8
    for high in range(int.from_bytes(data[4:8], "little")):
        end = at + 4 + int.from_bytes(data[at : at + 4], "little")
        low = np.asarray(BitMap.deserialize(data[at + 4 : end]).to_array(), np.int64)
        parts.append(low + (high << 32))
        at = end
    return np.concatenate(parts)


def _decoded(z85: str) -> bytes:
    return base64.b85decode(z85.translate(_FROM_Z85))
