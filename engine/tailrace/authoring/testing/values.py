"""Converts values between a test file's YAML, Arrow, and the text that is compared and shown.

The intermediate form is plain Python. Times are numbers, so no date is out of range.
"""

import base64
import decimal
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.connectors.columns import find_name
from tailrace.datatypes import Field, Type
from tailrace.datatypes.zone import zone_named
from tailrace.errors import QueryError, excerpt, suggest
from tailrace.formats import datetimes, numbers
from tailrace.spec.durations import duration_us

_COUNTED = {
    "date": dt.INT,
    **dict.fromkeys(["timestamp", "timestamp_ntz", "time", dt.DAY_TIME], dt.BIGINT),
}
_DOUBLE_DIGITS = 14  # Later digits depend on the order of summing.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BARE = re.compile(r"(?!null$|Null$|NULL$)(-?\w|/)([\w./+-]|[ :](?=\w))*")


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        raise QueryError(f"{place}: {error}") from None


def to_arrow(values: Sequence[Any], kind: Type) -> pa.Array:
    return pa.array(values, _counted(kind).arrow()).view(kind.arrow())


def from_arrow(column: pa.ChunkedArray, kind: Type) -> list[Any]:
    return list(dt.relabel(column, _counted(kind).arrow()).to_pylist())


def name_among(name: str, known: Sequence[str], what: str) -> str:
    if (found := find_name(name, known)) is None:
        raise QueryError(f"there is no {what} {excerpt(name)}.{suggest(name, known)}")
    return found


def as_mapping(pairs: Iterable[tuple[str, str]]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in pairs) + "}"


def quoted(text: str) -> str:
    is_bare = _BARE.fullmatch(text) and text.isprintable()
    return text if is_bare else json.dumps(text, ensure_ascii=not text.isprintable())


@dataclass(frozen=True)
class ValueCodec:
    zone: str
    """For timestamps that are written without an offset."""

    def read_row(self, row: Mapping[Any, Any], fields: Sequence[Field]) -> dict[str, Any]:
        """Converts only the columns that the row names."""
        types, values = {field.name: field.type for field in fields}, {}
        for key, value in row.items():
            if (name := name_among(str(key), list(types), "column")) in values:
                raise QueryError(f"the column {name} appears twice.")
            with at(name):
                values[name] = self.read(value, types[name])
        return values

    def read(self, value: Any, kind: Type) -> Any:
        match kind.kind, value:
            case (_, None) | ("binary", bytes()):
                return value
            case "struct", dict():
                return self.read_row(value, kind.fields)
            case "array", list():
                return [self.read(item, kind.element) for item in value]
            case "map", dict() if None not in value:
                keys, items = (field.type for field in kind.fields)
                return [(self.read(k, keys), self.read(v, items)) for k, v in value.items()]
            case name, _ if name in dt.OPAQUE:
                raise QueryError(f"a {kind} cannot be written here. Cast it in the SQL.")
            case _, str() | int() | float():
                try:
                    if (parsed := self._parse(str(value), kind)) is not None:
                        return parsed
                except (ValueError, ArithmeticError):
                    pass
        raise QueryError(f"{excerpt(str(value))} is not {kind}.")

    def show(self, value: Any, kind: Type) -> str:
        """The value as YAML that `read` accepts. Values are compared by this text."""
        if value is None:
            return "null"
        match kind.kind:
            case "struct":
                return as_mapping(
                    (quoted(f.name), self.show(value.get(f.name), f.type)) for f in kind.fields
                )
            case "array":
                return f"[{', '.join(self.show(item, kind.element) for item in value)}]"
            case "map":
                keys, items = (field.type for field in kind.fields)
                entries = ((self.show(k, keys), self.show(v, items)) for k, v in value)
                return as_mapping(sorted(entries))
            case "binary":
                text = value.decode(errors="replace")
                is_text = text.encode() == value and text.isprintable()
                return quoted(text) if is_text else f"!!binary {base64.b64encode(value).decode()}"
            case "string":
                return quoted(value)
            case "boolean":
                return str(value).lower()
            case "double":
                return repr(float(f"{value:.{_DOUBLE_DIGITS}g}") + 0.0)
            case "float":
                return str(np.float32(value + 0.0))
            case "decimal":
                return f"{value:f}" if value else f"{abs(value):f}"
            case dt.DAY_TIME:
                return f"{decimal.Decimal(value).scaleb(-6).normalize():f} seconds"
        return self._show_time(value, kind) if kind.kind in _COUNTED else str(value)

    def _parse(self, text: str, kind: Type) -> Any:
        match kind.kind:
            case "string":
                return text.encode().decode()
            case "binary":
                return text.encode()
            case "boolean":
                return {"true": True, "false": False}.get(text.lower())
            case "float" | "double":
                return float(text)
            case "decimal":  # Rounding would let a wrong expectation pass.
                exact = decimal.Context(kind.precision, traps=[decimal.Inexact])
                number = exact.quantize(decimal.Decimal(text), decimal.Decimal(f"1E-{kind.scale}"))
                return number if number.is_finite() else None
            case "time":
                since = datetime.combine(_EPOCH, time.fromisoformat(text), UTC) - _EPOCH
                return since // timedelta(microseconds=1) * 1000
            case dt.DAY_TIME:
                return duration_us(text)
            case dt.YEAR_MONTH:
                return int(text)
        if kind.is_datetime:
            parsed = datetimes.parse(pa.array([text]), kind, None, self.zone)
            is_cut = kind == dt.DATE and re.search(r"\d[ T]", text)
            return None if is_cut else parsed.view(_counted(kind).arrow())[0].as_py()
        return numbers.parse(pa.array([text]), kind)[0].as_py() if kind.is_integer else None

    def _show_time(self, count: int, kind: Type) -> str:
        micros = {"date": count * dt.DAY_US, "time": count // 1000}.get(kind.kind, count)
        try:
            moment = _EPOCH + timedelta(microseconds=micros)
            moment = moment.astimezone(zone_named(self.zone)) if kind == dt.TIMESTAMP else moment
        except OverflowError:
            return f"{micros} microseconds from 1970"
        part = {"date": moment.date(), "time": moment.time()}.get(kind.kind, moment)
        is_local = kind == dt.TIMESTAMP and self.zone != "UTC"
        return str(part) if is_local else str(part).removesuffix("+00:00")


def _counted(kind: Type) -> Type:
    fields = tuple(Field(field.name, _counted(field.type)) for field in kind.fields)
    return _COUNTED.get(kind.kind) or replace(kind, fields=fields)
