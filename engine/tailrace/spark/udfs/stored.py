"""The values that stateful functions keep, as they are in a checkpoint."""

import io
import pickle
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.spark.udfs.coercion import coercion
from tailrace.spark.udfs.columns import Columns

_PROTOCOL = 5
_SCALARS = {int, float, str, bool, type(None)}


class _OnlyData(pickle.Unpickler):
    """Unpickles only plain data, so that a tampered checkpoint cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("decimal", "Decimal"):
            raise QueryError("The checkpoint's state is damaged. Restore it from a backup.")
        return Decimal


def dumps(value: Any) -> bytes:
    return pickle.dumps(value, _PROTOCOL)


def canonical(value: Any) -> bytes:
    """The same bytes for equal values, whether or not they share objects."""
    pickler = pickle.Pickler(data := io.BytesIO(), _PROTOCOL)
    pickler.fast = True
    pickler.dump(value)
    return data.getvalue()


def loads(data: bytes) -> Any:
    return _OnlyData(io.BytesIO(data)).load()


class Codec:
    """Converts the user's tuples to and from tuples with exactly the schema's types."""

    def __init__(self, columns: Columns) -> None:
        self._spark, self._coerce = columns.spark, coercion(dt.struct_of(columns.fields))

    def encode(self, values: Any) -> tuple[Any, ...]:
        encoded: tuple[Any, ...] = self._coerce(self._spark.toInternal(_plain(tuple(values))))
        return encoded

    def decode(self, values: Any) -> Any:
        return self._spark.fromInternal(values)


def _plain(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    match value:
        case np.generic() | np.ndarray():
            return value.tolist()
        case pd.Timestamp():
            return value.to_pydatetime()
        case list():
            return [_plain(each) for each in value]
        case tuple() if not hasattr(value, "__fields__"):
            return tuple([_plain(each) for each in value])
        case dict():
            return {_plain(key): _plain(each) for key, each in value.items()}
    return value
