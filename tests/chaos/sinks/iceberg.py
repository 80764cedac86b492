"""An Iceberg table on S3, in a JDBC catalog. The sink compacts it as the run goes on."""

from tests.chaos.sinks import Joined


def joined(bed):
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.exceptions import NoSuchTableError

    from tests.support.iceberg import rows_of
    from tests.support.iceberg_servers import s3_settings

    database, warehouse = (
        bed.folder / "catalog.db",
        f"s3://{bed.bucket.removeprefix('s3://')}/iceberg",
    )
    theirs = SqlCatalog("default", uri=f"sqlite:///{database}", **s3_settings(bed.minio))

    def read():
        try:
            return rows_of(theirs.load_table("db.events").scan().to_arrow())
        except NoSuchTableError:
            return []

    catalog = {"type": "jdbc", "uri": f"jdbc:sqlite:{database}", "warehouse": warehouse}
    options = {"table": "db.events", "catalog": catalog, "partitionBy": ["bucket(2, id)"]}
    yield Joined(sink={"iceberg": options}, read=read)
