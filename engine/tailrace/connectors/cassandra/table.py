"""A Cassandra table, how a query's columns fit it, and the statements that write to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from cassandra.cluster import Session

from tailrace.connectors.columns import find_name
from tailrace.datatypes import Field
from tailrace.errors import Refused, suggest
from tailrace.spec.connectors.cassandra import CassandraSink

TTL, TIMESTAMP = "[ttl]", "[timestamp]"
"""The names that the server gives to the markers of these options."""
_COLUMNS = """SELECT column_name, kind, position, type FROM system_schema.columns
WHERE keyspace_name = %s AND table_name = %s"""


@dataclass(frozen=True, kw_only=True)
class CqlTable:
    options: CassandraSink
    types: dict[str, str]
    partition_key: list[str]
    primary_key: list[str]

    @classmethod
    def described(cls, session: Session, options: CassandraSink) -> "CqlTable":
        found = session.execute(_COLUMNS, [options.keyspace, options.table]).all()
        if not found:
            raise _missing(session, options)
        found.sort(key=lambda column: column.position)
        partition = [each.column_name for each in found if each.kind == "partition_key"]
        clustering = [each.column_name for each in found if each.kind == "clustering"]
        return cls(
            options=options,
            types={each.column_name: each.type for each in found},
            partition_key=partition,
            primary_key=partition + clustering,
        )

    def filled_by(self, columns: Sequence[Field]) -> dict[str, Field]:
        """The query's column for each of the table's that it gives, and for each option."""
        options, place = self.options, f"The Cassandra table {self.options.target()}"
        if "counter" in self.types.values():
            raise Refused(
                f"{place} has counters, which a retry would add to twice. Count in the query, in "
                "outputMode update, and write the totals to a bigint column."
            )
        given, filled = {column.name: column for column in columns}, {}
        for marker, wanted in ((TTL, options.ttl_column), (TIMESTAMP, options.write_time_column)):
            if wanted and not (name := find_name(wanted, given)):
                raise Refused(f"The query gives no column {wanted}.{suggest(wanted, given)}")
            if wanted and name:
                filled[marker] = given[name]
        for column in columns:
            if name := find_name(column.name, self.types):
                filled[name] = column
            elif column not in filled.values():
                raise Refused(
                    f"{place} has no column {column.name}.{suggest(column.name, self.types)} "
                    "Rename it, leave it out, or add it to the table."
                )
        if missing := [name for name in self.primary_key if name not in filled]:
            raise Refused(
                f"{place} has {', '.join(missing)} in its primary key, which the query does not "
                "give. Add it to the query."
            )
        return filled

    def has_lists(self, names: Sequence[str]) -> bool:
        """Whether any of the columns is a list that is not frozen."""
        return any(self.types.get(name, "").startswith("list<") for name in names)

    def insertion(self, names: Sequence[str]) -> str:
        """It takes the values in the order of `names`, in which the options come last."""
        columns = [_quoted(name) for name in names if name not in (TTL, TIMESTAMP)]
        using = [f"{name.strip('[]')} ?" for name in names[len(columns) :]]
        if self.options.ttl:
            using.append(f"TTL {self.options.ttl}")
        return (
            f"INSERT INTO {self.name} ({', '.join(columns)}) "
            f"VALUES ({', '.join('?' * len(columns))})"
            + (" IF NOT EXISTS" if self.options.if_not_exists else "")
            + (f" USING {' AND '.join(using)}" if using else "")
        )

    def deletion(self) -> str:
        """It takes the timestamp, and then the primary key."""
        where = " AND ".join(f"{_quoted(name)} = ?" for name in self.primary_key)
        return f"DELETE FROM {self.name} USING TIMESTAMP ? WHERE {where}"

    @property
    def name(self) -> str:
        return f"{_quoted(self.options.keyspace)}.{_quoted(self.options.table)}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _missing(session: Session, options: CassandraSink) -> Refused:
    listed = session.execute("SELECT keyspace_name, table_name FROM system_schema.tables")
    known = [".".join(each) for each in listed if not each.keyspace_name.startswith("system")]
    return Refused(
        f"Cassandra has no table {options.target()}.{suggest(options.target(), known)} Create it "
        "first: only you can choose its primary key."
    )
