"""`value:path`, which reads part of a variant."""

import re

from tailrace import datatypes as dt
from tailrace.errors import QueryError
from tailrace.expressions.functions import apply
from tailrace.expressions.tree import Expr, literal

_NAME = re.compile(r"""\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]""")


def extract_path(value: Expr, path: str) -> Expr:
    if value.type != dt.VARIANT:
        raise QueryError(
            f"[COLUMN_IS_NOT_VARIANT_TYPE] `:` reads a VARIANT, but {value.spelling.shown} is "
            f"{value.type}. Use parse_json on text, or a dot for a field of a struct."
        )
    part = apply("variant_get", value, literal(path))
    alias = f" AS {name}" if (name := last_name(path)) else ""
    return part.spelled(part.spelling.showing(part.spelling.shown + alias))


def last_name(path: str) -> str:
    """The name that Spark gives the result, if the path contains a name."""
    names = _NAME.findall(path)
    return "".join(names[-1]) if names else ""
