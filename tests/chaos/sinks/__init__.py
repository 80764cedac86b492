"""More sinks for the chaos run. Each module here adds one, with a generator `joined(bed)` that
sets its destination up, yields a `Joined`, and tidies up.

A module with `IS_SLOW = True` joins only with `--long`, or when `--sinks` names it.
"""

import pkgutil
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from tests.support.servers import Minio, Server, or_skip


@dataclass(frozen=True)
class Bed:
    folder: Path
    """Empty, and the sink's own."""
    minio: Minio
    bucket: str
    """The query reaches it through the proxy that makes S3 fail."""


@dataclass(frozen=True, kw_only=True)
class Joined:
    sink: dict
    """An entry of `spec.sinks`, which gets `kind STRING, id BIGINT, n BIGINT` in append mode. Leave
    out the key, (kind, id), if the sink allows, since a key would hide a row that came twice."""
    read: Callable[[], list[tuple] | None]
    """All rows, read without Tailrace. None while the server is down."""
    variables: dict[str, str] = field(default_factory=dict)
    server: Server | None = None
    """To be killed and paused. What it has acknowledged must survive that."""


def chosen(config):
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if (named := config.getoption("--sinks", None)) is not None:
        return list(filter(None, named.split(",")))
    is_long = config.getoption("--long")
    return [name for name in names if is_long or not getattr(_module(name), "IS_SLOW", False)]


@contextmanager
def joining(name, folder, minio, bucket):
    (folder / name).mkdir()
    bed = Bed(folder / name, minio, bucket)
    with or_skip(name), contextmanager(_module(name).joined)(bed) as joined:
        yield joined


def _module(name):
    return import_module(f"{__name__}.{name}")
