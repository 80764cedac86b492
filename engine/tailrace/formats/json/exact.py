"""The slow JSON decoder: Spark's answer for any record, and the reason if it is bad."""

import base64
import decimal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.datatypes import INTEGER_BITS, SECOND_US, Type, struct_of
from tailrace.errors import excerpt
from tailrace.formats import lines
from tailrace.formats.decoding import Decoded, Reject, Request
from tailrace.formats.json import document, structure
from tailrace.formats.json.document import Number

CORRUPT_RECORD = "_corrupt_record"
_NOT_A_NUMBER = {"NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"}
_ROUNDING = decimal.Context(prec=80, rounding=decimal.ROUND_HALF_UP)
_ONE_PER_LINE = "Each record must be one JSON object, on one line unless json.multiLine is set"


class TypeMismatch(Exception):
    """A value is not of its declared type."""


class _NeedsSpelling(Exception):
    pass


def decode_exact(records: Sequence[bytes | None], request: Request) -> Decoded:
    row_type = struct_of(request.fields)
    parsed = [parse_record(record) for record in records]
    converter = Converter(request, [(value, row_type) for values, _ in parsed for value in values])
    rows, origins, rejects = [], [], []
    for index, (record, (values, problem)) in enumerate(zip(records, parsed, strict=True)):
        converter.problems = [problem] if problem else []
        try:
            converted = [converter.convert(value, row_type) for value in values]
        except _NeedsSpelling:
            values, problem = parse_record(record, remember_containers=True)
            converter.problems = [problem] if problem else []
            converted = [converter.convert(value, row_type) for value in values]
        if converter.problems:
            rejects.append(Reject(index, record or b"", converter.problems[0]))
            converted = [with_corrupt_record(row, record or b"") for row in converted]
        if request.permissive or not converter.problems:
            rows += converted
            origins += [index] * len(converted)
    if not rows:
        return Decoded(request.empty(), np.arange(0), rejects)
    columns = [pa.array([row[f.name] for row in rows], f.type.arrow()) for f in request.fields]
    return Decoded(request.table(columns, len(rows)), np.array(origins, np.int64), rejects)


def with_corrupt_record(row: dict[str, Any], record: bytes) -> dict[str, Any]:
    """Spark puts a bad record's text in this column, if the schema has it."""
    return row | {CORRUPT_RECORD: record.decode(errors="replace")}


def parse_record(record: bytes | None, remember_containers: bool = False) -> tuple[list[Any], str]:
    """The objects in a record, and what is wrong with it. A broken record has one, empty."""
    if record is None:
        return [{}], "the record is null"
    if structure.is_too_deep(record):
        return [{}], structure.TOO_DEEP
    problem = "" if lines.is_utf8(record) else lines.NOT_UTF8
    try:
        value, rest = document.parse(record.decode(errors="replace"), remember_containers)
    except ValueError as error:
        cause = getattr(error, "msg", str(error)).removesuffix(" at")
        return [{}], problem or f"it is not valid JSON ({cause}). {_ONE_PER_LINE}"
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in values):
        return [{}], f"it is not a JSON object. {_ONE_PER_LINE}"
    return values, problem or (rest and f"{excerpt(rest)} follows the object. {_ONE_PER_LINE}")


class Converter:
    """Parsed JSON to values that Arrow takes. A field of a struct that does not fit becomes null,
    and is noted in `problems`; anything else raises TypeMismatch."""

    def __init__(self, request: Request, coming: Sequence[tuple[Any, Type]]) -> None:
        self.problems: list[str] = []
        self._request = request
        # Times go through the same column-wise parser as everywhere else, so gather them first.
        texts: dict[Type, set[str]] = {}
        for value, target in coming:
            for text, kind in self._times_in(value, target):
                texts.setdefault(kind, set()).add(text)
        self._times: dict[tuple[str, Type], int | None] = {}
        for kind, distinct in texts.items():
            column = pa.array([well_formed(text) for text in distinct], pa.string())
            parsed = request.times(column, kind)
            numbers = parsed.view(pa.int32() if kind.kind == "date" else pa.int64()).to_pylist()
            self._times |= {(text, kind): n for text, n in zip(distinct, numbers, strict=True)}

    def convert(self, value: Any, target: Type) -> Any:
        if value is None:
            return None
        if target.kind == "string":
            return well_formed(value if isinstance(value, str) else self._spelling(value))
        if target.kind == "struct" and isinstance(value, dict):
            return {f.name: self._field(value, f.name, f.type) for f in target.fields}
        if target.kind == "array" and isinstance(value, list):
            return [self.convert(item, target.element) for item in value]
        if target.kind == "map" and isinstance(value, dict):
            pairs, item_type = document.pairs_of(value), target.fields[1].type
            return [(well_formed(key), self.convert(item, item_type)) for key, item in pairs]
        if target.is_datetime and isinstance(value, str):
            converted = self._times[value, target]
        else:
            converted = scalar(value, target)
        if converted is None:
            raise TypeMismatch(f"{excerpt(document.compact(value))} is not {target}")
        return converted

    def _field(self, parent: dict[str, Any], name: str, target: Type) -> Any:
        try:
            return self.convert(self._member(parent, name), target)
        except (TypeMismatch, RecursionError) as mismatch:
            advice = ". Set timestampFormat or dateFormat" if target.is_datetime else ""
            self.problems.append(f"in field {name}, {mismatch}{advice}")
            return None

    def _member(self, parent: dict[str, Any], name: str) -> Any:
        return member(parent, name, self._request.permissive)

    def _spelling(self, value: Any) -> str:
        if isinstance(value, bool) or not self._request.exact_text:
            return document.compact(value)
        if not hasattr(value, "text"):
            raise _NeedsSpelling
        return str(value.text)

    def _times_in(self, value: Any, target: Type) -> Iterator[tuple[str, Type]]:
        if value is None:
            return
        if target.is_datetime and isinstance(value, str):
            yield value, target
        elif target.kind == "struct" and isinstance(value, dict):
            for field in target.fields:
                if field.type.is_datetime or field.type.is_nested:
                    yield from self._times_in(self._member(value, field.name), field.type)
        elif target.is_nested and isinstance(value, list | dict):
            items = [v for _, v in document.pairs_of(value)] if isinstance(value, dict) else value
            for item in items:
                yield from self._times_in(item, target.fields[-1].type)


def member(parent: dict[str, Any], name: str, minds_case: bool) -> Any:
    if name in parent or minds_case:
        return parent.get(name)
    return next((value for key, value in parent.items() if key.lower() == name.lower()), None)


def well_formed(text: str) -> str:
    """JSON can escape half of a surrogate pair, which UTF-8 cannot hold. Java writes `?`."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def scalar(value: Any, target: Type) -> Any:
    """None if the value does not fit."""
    convert: Callable[[Any, Type], Any] | None = _SCALARS.get(target.kind)
    try:
        return convert(value, target) if convert else None
    except (ValueError, ArithmeticError):
        return None


def _integer(value: Any, target: Type) -> int | None:
    if not (isinstance(value, Number) and value.is_whole):
        return None
    scale = SECOND_US if target.kind == "timestamp" else 1
    number, limit = int(value.text) * scale, 1 << INTEGER_BITS.get(target.kind, 64) - 1
    return number if -limit <= number < limit else None


def _real(value: Any, target: Type) -> float | None:
    if isinstance(value, Number):
        return float(value.text)
    return float(value) if isinstance(value, str) and value in _NOT_A_NUMBER else None


def _decimal(value: Any, target: Type) -> decimal.Decimal | None:
    if not isinstance(value, Number | str):
        return None
    text = value.text if isinstance(value, Number) else value.replace(",", "")
    if not text.isascii() or "_" in text or text != text.strip():
        return None
    rounded = _ROUNDING.quantize(decimal.Decimal(text), decimal.Decimal(1).scaleb(-target.scale))
    return rounded if rounded.copy_abs() < 10 ** (target.precision - target.scale) else None


def _binary(value: Any, target: Type) -> bytes | None:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else None


_SCALARS: dict[str, Callable[[Any, Type], Any]] = {
    **dict.fromkeys([*INTEGER_BITS, "timestamp"], _integer),
    "float": _real,
    "double": _real,
    "decimal": _decimal,
    "binary": _binary,
    "boolean": lambda value, _: value if isinstance(value, bool) else None,
}
