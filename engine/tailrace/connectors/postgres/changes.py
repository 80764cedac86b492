"""Telling whether a table has changed, without fetching its rows."""

from tailrace.connectors.postgres.server import Connection
from tailrace.connectors.relational.origin import ChangeStamp

# A view, a foreign table or a policy may give other rows with no write here.
_IS_STORED = """WITH RECURSIVE family(id) AS (
    SELECT to_regclass(%s)::oid
    UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = id)
SELECT bool_and(relkind IN ('r', 'p', 'm') AND NOT relrowsecurity)
    AND has_table_privilege(to_regclass(%s), 'SELECT')
FROM family JOIN pg_catalog.pg_class c ON c.oid = id"""
_TRANSACTIONS = "SELECT txid_current_snapshot() || ' ' || pg_postmaster_start_time()"
_COLUMNS = """SELECT string_agg(concat_ws(' ', attrelid, attnum, xmin), ' ' ORDER BY attnum),
    (SELECT string_agg(xmin::text, ' ' ORDER BY oid) FROM pg_catalog.pg_enum),
    pg_postmaster_start_time()
FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass(%s)"""
# Each write makes a row version at a place of its own, marked with its transaction.
_VERSIONS = """SELECT count(*),
    sum(hashtidextended(ctid, xmin::text::bigint << 32 | tableoid::bigint)) FROM {}"""


def stamp_of(connection: Connection, table: str, last: ChangeStamp | None) -> ChangeStamp | None:
    """None if only reading can reveal a change. If anything has committed, the server scans the
    table."""

    def row(query: str, *values: str) -> tuple[object, ...]:
        return tuple(connection.execute(query, values or None).fetchone() or ())

    if connection.info.server_version < 120000 or row(_IS_STORED, table, table) != (True,):
        return None
    transactions = str(row(_TRANSACTIONS)[0])
    if last and last.transactions == transactions:
        return last
    return ChangeStamp(transactions, repr(row(_COLUMNS, table) + row(_VERSIONS.format(table))))
