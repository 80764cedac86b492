"""The statements of `spark.sql` that are not queries."""

import re
from collections.abc import Callable

from tailrace.errors import QueryError
from tailrace.spark.connect.planner import Planning
from tailrace.spark.connect.protocol import Message, pb
from tailrace.spark.connect.relations.catalog import known_view, listed, view_names
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.settings.routes import carry_out_reset, carry_out_set
from tailrace.spark.connect.shared_state import GLOBAL, View, view_key, views_beside

_START = re.compile(r"(?:\s+|--[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_NAME = r"((?:global_temp\.)?(?:\w+|`[^`]+`))"
_OTHERS = re.compile(
    r"(?:CREATE|DROP|ALTER|SHOW|REPLACE|INSERT|MERGE|DELETE|TRUNCATE|REFRESH|CACHE|UNCACHE|ANALYZE)"
    r"\s+(?:OR REPLACE )?\w+|(?:UPDATE|USE|EXPLAIN|DESCRIBE|DESC|DECLARE|OPTIMIZE|VACUUM|CALL)\b",
    re.IGNORECASE,
)
Result = Callable[[ClientSession, Message], View]


def carried_out(session: ClientSession, message: Message, made: Result) -> Message | None:
    """The statement's result, or None for a query. `made` checks a view's query."""
    query = message.with_relations.root.sql if message.HasField("with_relations") else message.sql
    query.query = session.settings.substituted(query.query)
    text = _START.sub("", query.query, count=1).rstrip("; \t\r\n")

    def matching(pattern: str) -> re.Match[str] | None:
        return re.fullmatch(pattern.replace(" ", r"\s+"), text, re.IGNORECASE | re.DOTALL)

    if found := matching(
        rf"CREATE (OR REPLACE )?(GLOBAL )?TEMP(?:ORARY)? VIEW {_NAME}(?:\s*\(([^)]*)\))? AS\b(.*)"
    ):
        query.query = found[5]
        message.ClearField("common")  # It is no DataFrame, so each use has its own random values.
        if found[4]:
            names = [name.strip().strip("`") for name in found[4].split(",")]
            message = pb.Relation(to_df={"input": message, "column_names": names})
        view = made(session, message)
        create_view(session, GLOBAL * bool(found[2]) + found[3], view, replace=bool(found[1]))
    elif found := matching(rf"DROP VIEW (IF EXISTS )?{_NAME}"):
        name = view_key(found[2]) if found[1] else known_view(session, found[2])
        views_beside(session, name).pop(name, None)
    elif found := matching(r"SET\b\s*(.*)"):
        return listed("key string, value string", carry_out_set(session.settings, found[1]))
    elif found := matching(r"RESET\b\s*(.*)"):
        carry_out_reset(session.settings, found[1])
    elif found := matching(r"SHOW (TABLES|VIEWS)(?: (?:IN|FROM) (\w+))?(?: LIKE '(.*)')?"):
        parts = (name.rpartition(".") for name in view_names(session, found[2], found[3]))
        schema = f"namespace string, {found[1].lower()[:-1]}Name string, isTemporary boolean"
        return listed(schema, [(space, name, True) for space, _, name in parts])
    elif found := matching(rf"DESC(?:RIBE)? (?:TABLE )?{_NAME}"):
        with Planning.of(session) as planning:
            columns = planning.tables()[known_view(session, found[1])]().shown()
        rows = [(column.name, str(column.type), None) for column in columns]
        return listed("col_name string, data_type string, comment string", rows)
    elif found := _OTHERS.match(text):
        raise QueryError(
            f"the statement {found[0].upper()} is not supported: there are only temporary views, "
            "and no catalog of tables. Read and write by path."
        )
    else:
        return None
    return pb.Relation(limit={"input": {"project": {}}, "limit": 0})


def create_view(session: ClientSession, name: str, view: View, *, replace: bool) -> None:
    views = views_beside(session, name := view_key(name))
    if name in views and not replace:
        raise QueryError(f"[TEMP_TABLE_OR_VIEW_ALREADY_EXISTS] the view {name} exists already.")
    views[name] = view
