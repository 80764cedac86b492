"""What outlasts a request, beside a session's own views: cached frames and global views."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tailrace.spark.connect.protocol import Message
from tailrace.sql.scope import Relation

if TYPE_CHECKING:
    from tailrace.spark.connect.planner import Planning, Rows
    from tailrace.spark.connect.session import ClientSession

GLOBAL = "global_temp."


@dataclass
class Cached:
    plan: Message
    level: Message
    read: Callable[[Cached, Planning, Relation], Relation]
    rows: Rows | None = None
    """From its first use on."""

    @cached_property
    def form(self) -> Message:
        """The same for frames that are written alike."""
        return _without_ids(deepcopy(self.plan))


def _without_ids(message: Message) -> Message:
    for field, value in message.ListFields():
        if field.name in ("common", "plan_id"):
            message.ClearField(field.name)
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                _without_ids(part)
    return message


@dataclass(frozen=True)
class View:
    plan: Message
    """It names no other view."""
    held: dict[str, Rows]
    """The checkpoints and batches that it reads, kept after their DataFrames have gone."""


_CACHES: WeakKeyDictionary[object, dict[int, Cached]] = WeakKeyDictionary()
_GLOBAL_VIEWS: WeakKeyDictionary[object, dict[str, View]] = WeakKeyDictionary()


def caches(session: ClientSession) -> dict[int, Cached]:
    """By the id of their plans."""
    return _CACHES.setdefault(session, {})


def cached(session: ClientSession, plan: Message) -> Cached | None:
    found = caches(session).get(plan.common.plan_id)
    return found if found and found.plan == plan else None


def global_views(session: ClientSession) -> dict[str, View]:
    """Those of all of the server's sessions. Their names start with `GLOBAL`."""
    return _GLOBAL_VIEWS.setdefault(session.host.runtime, {})


def view_key(written: str) -> str:
    return written.replace("`", "").lower()


def views_beside(session: ClientSession, name: str) -> dict[str, Any]:
    return global_views(session) if name.startswith(GLOBAL) else session.views
