"""Keeps apart the views and settings that two queries' foreachBatch functions make.

Spark gives each query a copy of the session. Here they share the job's, so each function's requests
name its scope, in which what it has set wins over what another function sets.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from google.protobuf import any_pb2

from tailrace.spark.connect.protocol import Message

V = TypeVar("V")
_TYPE = "tailrace/callback-scope"
_BY_ID: WeakValueDictionary[bytes, "CallbackScope"] = WeakValueDictionary()
_CURRENT: ContextVar["CallbackScope | None"] = ContextVar("callback_scope", default=None)


class CallbackScope:
    def __init__(self) -> None:
        self._id = uuid.uuid4().bytes
        _BY_ID[self._id] = self

    @contextmanager
    def named_by(self, client: Any) -> Iterator[None]:
        """For this thread's requests. Tags would not do, as only executions carry them."""
        added = client.add_threadlocal_user_context_extension(
            any_pb2.Any(type_url=_TYPE, value=self._id)
        )
        try:
            yield
        finally:
            client.remove_user_context_extension(added)


def enter_scope_of(request: Message) -> None:
    """On each thread that serves the request."""
    named = (each.value for each in request.user_context.extensions if each.type_url == _TYPE)
    _CURRENT.set(_BY_ID.get(next(named, b"")))


class ScopedDict(MutableMapping[str, V]):
    def __init__(self, is_private: Callable[[str], bool] = lambda key: False) -> None:
        """What a function sets is seen outside its scope too, unless the key is private."""
        self._is_private = is_private
        self._shared: dict[str, V] = {}
        self._scoped: WeakKeyDictionary[CallbackScope, dict[str, V]] = WeakKeyDictionary()

    @property
    def _own(self) -> dict[str, V]:
        return self._scoped.setdefault(scope, {}) if (scope := _CURRENT.get()) else {}

    def __getitem__(self, key: str) -> V:
        return own[key] if key in (own := self._own) else self._shared[key]

    def __setitem__(self, key: str, value: V) -> None:
        self._forget(key)
        self._own[key] = value
        if not (_CURRENT.get() and self._is_private(key)):
            self._shared[key] = value

    def __delitem__(self, key: str) -> None:
        self._forget(key)
        self._shared.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self | {})

    def __len__(self) -> int:
        return len(self | {})

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._shared, **self._own, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self._shared, **self._own}

    def _forget(self, key: str) -> None:
        """A change by the job itself reaches every scope."""
        for own in [self._own] if _CURRENT.get() else list(self._scoped.values()):
            own.pop(key, None)
