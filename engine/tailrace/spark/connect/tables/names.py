"""Finding the table that a statement changes, and the options that reach it."""

from collections.abc import Mapping, Sequence

from tailrace.catalog.saved_views import SavedView
from tailrace.catalog.tables import Table
from tailrace.errors import QueryError
from tailrace.spark.connect.frames import view_key
from tailrace.spark.connect.options import Options
from tailrace.spark.connect.session import ClientSession


def view_named(session: ClientSession, parts: Sequence[str]) -> str | None:
    """The key of the temporary view with this name, which hides any table."""
    key = view_key(".".join(parts))
    return key if key in session.views_beside(key) else None


def target_table(session: ClientSession, parts: Sequence[str]) -> Table:
    if view := view_named(session, parts):
        raise QueryError(
            f"[EXPECT_TABLE_NOT_VIEW] {view} is a temporary view, and a table is needed there. "
            "Name the table with its database, or by its path, as in delta.`/data/events`."
        )
    if isinstance(table := session.catalogs.table(parts), SavedView):
        raise QueryError(f"[EXPECT_TABLE_NOT_VIEW] {table.name} is a view, and a table is needed.")
    return table


def options_for(table: Table, given: Mapping[str, str]) -> Options:
    if isinstance(table, SavedView):
        raise QueryError(f"[EXPECT_TABLE_NOT_VIEW] {table.name} is a view, which holds no rows.")
    if any(name.lower() == "path" for name in given):
        raise QueryError("a table has its own location, so it takes no option path. Remove it.")
    return Options(table.format, given, table.spark_options())
