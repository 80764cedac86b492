"""An Iceberg table for tests, with PyIceberg as a second reader and writer."""

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from tailrace.connectors.iceberg.address import Address
from tailrace.connectors.iceberg.table import IcebergTable
from tailrace.spec.connectors.iceberg import IcebergOptions
from tailrace.storage import Storage

from tests.support.local import run


def in_order(rows):
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])


def rows_of(table):
    return in_order(zip(*(column.to_pylist() for column in table.columns), strict=True))


class Lake:
    """The table db.t of a JDBC catalog in SQLite."""

    def __init__(self, project):
        self.project, database = project, project.root / "catalog.db"
        self.warehouse = project.root / "warehouse"
        catalog = {"type": "jdbc", "uri": f"jdbc:sqlite:{database}"}
        self.place = {"table": "db.t", "catalog": catalog | {"warehouse": str(self.warehouse)}}
        uri, warehouse = f"sqlite:///{database}", f"file://{self.warehouse}"
        self.catalog = SqlCatalog("default", uri=uri, warehouse=warehouse)

    def create(self, schema=None, **options):
        self.catalog.create_namespace_if_not_exists("db")
        return self.catalog.create_table("db.t", schema or pa.schema({"k": pa.int64()}), **options)

    @property
    def table(self):
        return self.catalog.load_table("db.t")

    def add(self, *keys):
        self.table.append(pa.table({"k": pa.array(keys, pa.int64())}))
        return self.table.current_snapshot()

    def rows(self, **options):
        return rows_of(self.table.scan(**options).to_arrow())

    def keys(self, **options):
        return [row[0] for row in self.rows(**options)]

    def files(self, pattern="*"):
        return sorted(path for path in self.warehouse.rglob(pattern) if path.is_file())

    def opened(self):
        """As Tailrace has it."""
        options = IcebergOptions.model_validate(self.place)
        (table := IcebergTable(Address(options, "t", Storage(self.project.root)))).refresh()
        return table

    def writing(self, schema="k BIGINT", sql="SELECT * FROM t", mode="append", **options):
        sink = {"iceberg": self.place | options}
        return self.project.spec(self.project.source(schema), sql, sink=sink, outputMode=mode)

    def reading(self, sql="SELECT * FROM t", checkpoint="reader", **options):
        location = {"location": str(self.project.root / checkpoint)}
        source = {"name": "t", "iceberg": self.place | options}
        return self.project.spec(source, sql, checkpoint=location)

    def joining(self, columns="s.*", **options):
        """A query that gives the table's rows once for each row in the inbox."""
        table = {"name": "s", "refreshInterval": "0s", "iceberg": self.place | options}
        source = self.project.source("n INT") | {
            "files": {"path": str(self.project.root / "ticks")}
        }
        checkpoint = self.project.root / f"static-{len([*self.project.root.iterdir()])}"
        sql, location = f"SELECT {columns} FROM t CROSS JOIN s", {"location": str(checkpoint)}
        return self.project.spec(source, sql, tables=[table], checkpoint=location)

    def tick(self):
        self.project.add([{"n": 1}], folder=self.project.root / "ticks")

    def static_rows(self, columns="s.*", **options):
        if not (self.project.root / "ticks").exists():
            self.tick()
        return run(self.joining(columns, **options)).rows()
