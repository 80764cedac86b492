"""The frames that outlast a request: rows that the server holds, caches and views."""

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property

from tailrace.dataflow.splits import StaticRows
from tailrace.datatypes import Field
from tailrace.expressions.nullability import Nullability
from tailrace.spark.connect.protocol import Message
from tailrace.sql.scope import Relation

GLOBAL = "global_temp."


@dataclass(frozen=True)
class Rows:
    fields: tuple[Field, ...]
    table: StaticRows
    shape: Nullability = field(default_factory=Nullability)
    is_ordered: bool = False
    """Whether they are a stream's batch, or are made from one."""


@dataclass
class CachedFrame:
    plan: Message
    level: Message
    read: Callable[..., Relation]
    """Builds a scan of the cache from this entry, the planner and the planned frame."""
    tables: Collection[str] = ()
    """The locations of the named tables that it reads."""
    rows: Rows | None = None
    """Filled in when the frame is first used."""

    @cached_property
    def form(self) -> Message:
        """A key that is equal for frames that are written the same way."""
        return _without_ids(deepcopy(self.plan))


@dataclass(frozen=True)
class View:
    plan: Message
    """Its plan, with all other views inlined."""
    held: dict[str, Rows]
    """The checkpoints and batches that it reads. They are kept after their DataFrames are gone."""


def view_key(written: str) -> str:
    return written.replace("`", "").lower()


def _without_ids(message: Message) -> Message:
    for descriptor, value in message.ListFields():
        if descriptor.name in ("common", "plan_id"):
            message.ClearField(descriptor.name)
        elif descriptor.message_type and not descriptor.message_type.GetOptions().map_entry:
            for part in [value] if hasattr(value, "DESCRIPTOR") else value:
                _without_ids(part)
    return message
