"""Each module here times one server. It has `SERVER`, which is given a folder, and `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Target:
    """An empty destination, for one run."""

    sink: dict
    """As in a manifest. The server's `variables` are set."""
    format: str
    options: dict[str, str]
    write_bare: Callable[[list[dict]], object]
    """The driver's own bulk write, of rows that are Python's values already."""
    count: Callable[[], int]
    remove: Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class Case:
    target: Callable[[object], Target]
    """It is given the running server."""
    jars: tuple[str, ...] = ()
    """Maven's coordinates of the connector for Spark 3.5 and Scala 2.12, if there is one."""
    key: str = "order_id"
    """The name to give the column that tells the orders apart."""
    streams: bool = True
    """If the connector has no `writeStream`, both engines write in `foreachBatch`."""
