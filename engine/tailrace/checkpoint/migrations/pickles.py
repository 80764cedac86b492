"""Pickles in the state of DStream jobs, which named Tailrace's classes by their private modules."""

import io
import pickle
from collections.abc import Iterator
from typing import Any

_PUBLIC = "tailrace.dstream"
_PRIVATE = f"{_PUBLIC}."


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_PUBLIC if module.startswith(_PRIVATE) else module, name)


def unpickled(pickles: list[bytes]) -> Iterator[Any]:
    """Loads the pickles. One search for old module names covers all, so new ones load quickly."""
    if _PRIVATE.encode() not in b"".join(pickles):
        return map(pickle.loads, pickles)
    return (_Unpickler(io.BytesIO(data)).load() for data in pickles)
