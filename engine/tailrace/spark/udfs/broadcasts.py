"""The values of `sparkContext.broadcast`, as they reach a UDF.

A small value is pickled into the function. A large one stays out of the client's plans, which are
limited in size and sent again for each question about them. The server, which is in the job's own
process, adds it on the way to the executors.
"""

import pickle
import re
import uuid
from functools import cached_property, lru_cache
from typing import Any
from weakref import WeakValueDictionary

from tailrace.errors import Refused

MOST_INLINE_BYTES = 4 << 20
_PREFIX = "tailrace-broadcast-"
_KEY = re.compile(_PREFIX.encode() + rb"[0-9a-f]{32}")
_KNOWN: WeakValueDictionary[str, "Payload"] = WeakValueDictionary()


class Payload:
    def __init__(self, data: bytes, key: str | None = None) -> None:
        """`data` is a pickled tuple that starts with the value."""
        self.data, self.key = data, key or _PREFIX + uuid.uuid4().hex
        _KNOWN[self.key] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _payload, (self.key, self.data)

    def in_function(self) -> tuple[Any, ...]:
        """What the broadcast variable pickles as."""
        if len(self.data) <= MOST_INLINE_BYTES:
            return UdfBroadcast, (self,)
        return _referred_to, (self.key,)


class UdfBroadcast:
    def __init__(self, payload: Payload) -> None:
        self._payload = payload

    def __reduce__(self) -> tuple[Any, ...]:
        return self._payload.in_function()

    @cached_property
    def value(self) -> Any:
        return _value(self._payload)


def payloads_in(function: bytes) -> tuple[Payload, ...]:
    """The large values that a pickled function refers to."""
    if _referred_to.__name__.encode() not in function:
        return ()
    found = (_KNOWN.get(key.decode()) for key in set(_KEY.findall(function)))
    return tuple(each for each in found if each and len(each.data) > MOST_INLINE_BYTES)


def _payload(key: str, data: bytes) -> Payload:
    return _KNOWN.get(key) or Payload(data, key)


def _referred_to(key: str) -> UdfBroadcast:
    if (payload := _KNOWN.get(key)) is None:
        raise Refused(
            "A broadcast variable that a function uses is gone. Keep it in a variable, and do not "
            "destroy it, until the query has started."
        )
    return UdfBroadcast(payload)


@lru_cache(8)  # Some kinds of function are unpickled afresh for each batch.
def _value(payload: Payload) -> Any:
    return pickle.loads(payload.data)[0]
