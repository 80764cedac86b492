"""Functions that describe the session."""

import getpass
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar

from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import literal

CURRENT_NAMESPACE: ContextVar[Callable[[], tuple[str, Sequence[str]]]] = ContextVar(
    "current_namespace", default=lambda: ("spark_catalog", ["default"])
)
"""Gives the catalog and the namespace that the session is using."""


def user_name() -> str:
    """As in Spark, SPARK_USER comes first. A container's user may have only a number."""
    try:
        return os.environ.get("SPARK_USER") or getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


function("current_catalog")(lambda: literal(CURRENT_NAMESPACE.get()()[0]))
function("current_database current_schema", shown="current_schema()")(
    lambda: literal(".".join(CURRENT_NAMESPACE.get()()[1]))
)
function("current_user session_user user")(lambda: literal(user_name()))
function("version")(lambda: literal("4.3.0 tailrace"))
