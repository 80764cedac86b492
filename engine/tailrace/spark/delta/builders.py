"""The builders that end in CREATE TABLE and OPTIMIZE."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, Self

from tailrace.catalog.definitions import ColumnDefinition
from tailrace.catalog.names import dotted
from tailrace.datatypes.ddl import backticked, parse_type
from tailrace.errors import Refused
from tailrace.lexer import quoted
from tailrace.spark.connect.trees import name_parts

from pyspark.sql.types import DataType, StructField  # isort: skip


def _listed(names: Sequence[str | Sequence[str]]) -> list[str]:
    return [name for each in names for name in ([each] if isinstance(each, str) else each)]


class TableBuilder:
    def __init__(self, spark: Any, statement: str) -> None:
        self._spark, self._statement = spark, statement
        self._name = self._location = self._comment = ""
        self._columns: list[ColumnDefinition] = []
        self._partition_by: list[str] = []
        self._properties: dict[str, str] = {}

    def tableName(self, identifier: str) -> Self:
        self._name = identifier
        return self

    def location(self, location: str) -> Self:
        self._location = location
        return self

    def comment(self, comment: str) -> Self:
        self._comment = comment
        return self

    def addColumn(
        self,
        colName: str,
        dataType: str | DataType,
        nullable: bool = True,
        generatedAlwaysAs: Any = None,
        generatedByDefaultAs: Any = None,
        comment: str | None = None,
    ) -> Self:
        if generatedByDefaultAs or not isinstance(generatedAlwaysAs, str | None):
            raise Refused("An identity column is not supported. Compute the ids in the query.")
        kind = parse_type(dataType if isinstance(dataType, str) else dataType.json(), computed=True)
        self._columns.append(ColumnDefinition(colName, kind, nullable, comment, generatedAlwaysAs))
        return self

    def addColumns(self, cols: Iterable[StructField]) -> Self:
        for each in cols:
            generated = each.metadata.get("delta.generationExpression")
            comment = each.metadata.get("comment")
            self.addColumn(each.name, each.dataType, each.nullable, generated, comment=comment)
        return self

    def partitionedBy(self, *cols: str | Sequence[str]) -> Self:
        self._partition_by = _listed(cols)
        return self

    def clusterBy(self, *cols: object) -> NoReturn:
        raise Refused("clusterBy is not supported. Use partitionedBy, or executeZOrderBy.")

    def property(self, key: str, value: str) -> Self:
        self._properties[key] = value
        return self

    def _create(self) -> str:
        """Returns the table's name."""
        if not (self._name or self._location):
            raise ValueError("The table needs a tableName or a location.")
        name = sql_name(self._name) if self._name else path_name(self._location)
        pairs = [f"{quoted(key)} = {quoted(value)}" for key, value in self._properties.items()]
        clauses = {
            "": _bracketed(column.sql for column in self._columns),
            "USING": "delta",
            "PARTITIONED BY": _bracketed(map(backticked, self._partition_by)),
            "LOCATION": self._name and self._location and quoted(self._location),
            "COMMENT": self._comment and quoted(self._comment),
            "TBLPROPERTIES": _bracketed(pairs),
        }
        rest = " ".join(f"{word} {text}" for word, text in clauses.items() if text)
        self._spark.sql(f"{self._statement} IDENTIFIER(?) {rest}", [name])
        return name


def _bracketed(items: Iterable[str]) -> str:
    return (text := ", ".join(items)) and f"({text})"


def sql_name(written: str) -> str:
    return dotted(name_parts(written))


def path_name(path: str) -> str:
    """The slash tells a path from a table of a database named delta."""
    return dotted(["delta", path if "/" in (path := str(path)) else f"./{path}"])


class DeltaOptimizeBuilder:
    def __init__(self, spark: Any, name: str) -> None:
        self._spark, self._name, self._filters = spark, name, list[str]()

    def where(self, partitionFilter: str) -> Self:
        self._filters.append(f"({partitionFilter}\n)")
        return self

    def executeCompaction(self) -> Any:
        return self._run("")

    def executeZOrderBy(self, *cols: str | Sequence[str]) -> Any:
        return self._run(f"ZORDER BY ({', '.join(map(sql_name, _listed(cols)))})")

    def _run(self, last: str) -> Any:
        where = f"WHERE {' AND '.join(self._filters)}" if self._filters else ""
        return self._spark.sql(f"OPTIMIZE IDENTIFIER(?) {where} {last}", [self._name])
