"""Pickles in the state of DStream jobs, which named our classes by their private modules."""

import io
import pickle
from typing import Any

_PUBLIC = "tailrace.dstream"


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_PUBLIC if module.startswith(f"{_PUBLIC}.") else module, name)


def loads_moved(data: bytes) -> Any:
    """Like `pickle.loads`, and as quick for a pickle that names no moved class."""
    if b"tailrace.dstream." not in data:
        return pickle.loads(data)
    return _Unpickler(io.BytesIO(data)).load()
