"""Prints docs/functions.md: Spark's functions by group, and which of them Tailrace has.

python -m tests.answers.catalog           # the page
python -m tests.answers.catalog record    # take the list from the installed PySpark again
"""

import json
import sys

from tests.answers import recording

LIST = recording.FOLDER / "functions.json"
# These are syntax, or get their meaning from the query around them.
_PLANNED = {"case", "when", "cast", "struct", "grouping", "grouping_id"}
_PLANNED |= {"window", "window_time", "session_window", "range"}
_TITLES = {"agg": "Aggregate", "datetime": "Date and time", "misc": "Other", "st": "Geospatial"}
_TITLES |= {name: name.upper() for name in ("csv", "json", "url", "xml")}


def spark_functions():
    """By group. Operators are left out."""
    return json.loads(LIST.read_text())


def supported():
    from tailrace.expressions.functions import FUNCTIONS
    from tailrace.expressions.functions.random_values import BY_POSITION
    from tailrace.planner.logical.generators import GENERATORS
    from tailrace.sql.calls import CAST_FUNCTIONS
    from tailrace.sql.over import WINDOW_FUNCTIONS

    return {*FUNCTIONS, *BY_POSITION, *GENERATORS, *CAST_FUNCTIONS, *WINDOW_FUNCTIONS, *_PLANNED}


def page():
    from tests.support.spark import VERSION

    groups, ours = spark_functions(), supported()
    every = {name for names in groups.values() for name in names}
    rows = [
        f"| {_TITLES.get(group, group.title())} "
        f"| {_listed(name for name in names if name in ours)} "
        f"| {_listed(name for name in names if name not in ours)} |"
        for group, names in groups.items()
    ]
    return "\n".join(
        [
            "# Functions",
            "",
            "<!-- Written by scripts/generate. -->",
            "",
            f"Spark {VERSION} has {len(every)} named functions. Tailrace supports "
            f"{len(every & ours)} of them, and refuses the other {len(every - ours)} at the start.",
            "A supported function may refuse some arguments: see [SQL](sql.md).",
            "",
            "| Spark's group | Supported | Refused |",
            "|---|---|---|",
            *rows,
            "",
        ]
    )


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _record():
    spark, groups = recording.session(), {}
    catalog = spark._jsparkSession.sessionState().catalog()
    identifier = spark._jvm.org.apache.spark.sql.catalyst.FunctionIdentifier
    for (name,) in spark.sql("SHOW FUNCTIONS").collect():
        if name.isidentifier():
            group = catalog.lookupFunctionInfo(identifier(name)).getGroup() or "conditional"
            groups.setdefault(group.removesuffix("_funcs"), []).append(name)
    rows = (f'  "{group}": {json.dumps(sorted(groups[group]))}' for group in sorted(groups))
    LIST.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["in-spark"]:
        _record()
    elif sys.argv[1:] == ["record"]:
        recording.in_spark("tests.answers.catalog", "in-spark")
    else:
        sys.stdout.write(page())
