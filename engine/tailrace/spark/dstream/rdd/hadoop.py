"""Hadoop's sequence files, uncompressed, and the object files that Spark keeps in them."""

import io
import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from tailrace.spark.dstream.rdd.serializer import dumps, loads

_PACKAGE = "org.apache.hadoop.io."
_HEAD = b"SEQ\x06"
_SYNC_EVERY_BYTES = 100_000
_NUMBERS = {"Boolean": ">?", "Int": ">i", "Long": ">q", "Float": ">f", "Double": ">d"}
_NUMBERS = {f"{name}Writable": layout for name, layout in _NUMBERS.items()}
_WRITABLES = {
    type(None): "NullWritable",
    bool: "BooleanWritable",
    int: "IntWritable",
    float: "DoubleWritable",
    str: "Text",
    bytes: "BytesWritable",
    bytearray: "BytesWritable",
}
# Java's serialisation of a byte[][]: its class, and that of the first element and of later ones.
_ARRAYS = bytes.fromhex("aced0005757200035b5b424bfd19156767db370200007870")
_FIRST_ARRAY = bytes.fromhex("757200025b42acf317f8060854e00200007870")
_LATER_ARRAY = bytes.fromhex("7571007e0002")
_OBJECTS_PER_RECORD = 1000


def sequence_file(pairs: Iterable[Any]) -> bytes:
    held, sync = list(pairs), os.urandom(16)
    kinds = [_kind([pair[side] for pair in held]) for side in (0, 1)]
    out = io.BytesIO()
    out.write(_HEAD + b"".join(_encoded(_PACKAGE + kind, "Text") for kind in kinds))
    synced_at = out.write(bytes(6) + sync)
    for pair in held:
        if out.tell() - synced_at > _SYNC_EVERY_BYTES:  # Where Hadoop can split the file.
            out.write(b"\xff" * 4 + sync)
            synced_at = out.tell()
        key, value = map(_encoded, pair, kinds)
        out.write(struct.pack(">ii", len(key) + len(value), len(key)) + key + value)
    return out.getvalue()


def sequence_pairs(data: bytes) -> Iterator[tuple[Any, Any]]:
    file = io.BytesIO(data)
    if file.read(4) != _HEAD:
        raise ValueError("it is not a Hadoop sequence file")
    kinds = [_decoded(file, "Text").removeprefix(_PACKAGE) for _ in range(2)]
    if file.read(2) != bytes(2):
        raise ValueError("it is compressed. Write it without a codec")
    for _ in range(2 * _decoded(file, "IntWritable")):
        _decoded(file, "Text")
    file.read(16)
    while head := file.read(4):
        if head == b"\xff" * 4:
            file.read(16)
        else:
            file.read(4)
            yield _decoded(file, kinds[0]), _decoded(file, kinds[1])


def object_file(items: Iterable[Any]) -> bytes:
    rest = iter(items)
    batches = map(dumps, iter(lambda: list(itertools.islice(rest, _OBJECTS_PER_RECORD)), []))
    head = _ARRAYS + struct.pack(">i", 1) + _FIRST_ARRAY
    return sequence_file((None, head + _encoded(each, "BytesWritable")) for each in batches)


def objects(data: bytes) -> Iterator[Any]:
    for _, value in sequence_pairs(data):
        if not isinstance(value, bytearray) or not value.startswith(_ARRAYS):
            raise ValueError("it was not written by saveAsPickleFile")
        file = io.BytesIO(value[len(_ARRAYS) :])
        for n in range(_decoded(file, "IntWritable")):
            file.read(len(_LATER_ARRAY if n else _FIRST_ARRAY))
            yield from loads(_decoded(file, "BytesWritable"))


def _kind(values: list[Any]) -> str:
    kinds = {_WRITABLES.get(type(value), type(value).__name__) for value in values}
    if len(kinds) > 1 or not kinds <= set(_WRITABLES.values()):
        raise TypeError(
            "A sequence file's keys, and its values, must be all text, bytes, integers, floats, "
            f"booleans or None, not {', '.join(sorted(kinds))}. Use a pickle file for others."
        )
    if kinds == {"IntWritable"} and not all(-(2**31) <= value < 2**31 for value in values):
        return "LongWritable"
    return kinds.pop() if kinds else "NullWritable"


def _encoded(value: Any, kind: str) -> bytes:
    if kind == "Text":
        text: bytes = value.encode()
        if len(text) < 128:
            return bytes([len(text)]) + text
        size = (len(text).bit_length() + 7) // 8
        return bytes([144 - size]) + len(text).to_bytes(size) + text
    if kind == "BytesWritable":
        return struct.pack(">i", len(value)) + bytes(value)
    return b"" if value is None else struct.pack(_NUMBERS[kind], value)


def _decoded(file: io.BytesIO, kind: str) -> Any:
    if kind == "Text":
        size = _exactly(file, 1)[0]
        size = size if size < 128 else int.from_bytes(_exactly(file, 144 - size))
        return _exactly(file, size).decode()
    if kind == "BytesWritable":
        return bytearray(_exactly(file, _decoded(file, "IntWritable")))
    if layout := _NUMBERS.get(kind):
        return struct.unpack(layout, _exactly(file, struct.calcsize(layout)))[0]
    if kind != "NullWritable":
        raise ValueError(f"it holds the class {kind}, which only Java can read")
    return None


def _exactly(file: io.BytesIO, size: int) -> bytes:
    if len(data := file.read(size)) != size:
        raise ValueError("it is truncated or corrupt")
    return data
