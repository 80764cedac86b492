"""Functions that describe the session."""

import getpass
import os

from tailrace.expressions.functions.registry import function
from tailrace.expressions.tree import literal

CATALOG, DATABASE = "spark_catalog", "default"


def user_name() -> str:
    """As in Spark, SPARK_USER comes first. A container's user may have only a number."""
    try:
        return os.environ.get("SPARK_USER") or getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


function("current_catalog")(lambda: literal(CATALOG))
function("current_database current_schema", shown="current_schema()")(lambda: literal(DATABASE))
function("current_user session_user user")(lambda: literal(user_name()))
function("version")(lambda: literal("4.3.0 tailrace"))
