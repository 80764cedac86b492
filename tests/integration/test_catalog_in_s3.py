"""The embedded catalog in a bucket, shared by two sessions at once."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import spark_client
from tests.support.tables import rows_of


def test_two_sessions_make_fill_and_drop_tables(spark_host, minio, bucket):
    def work(spark, number):
        spark.conf.set("spark.sql.warehouse.dir", bucket.replace("s3:", "s3a:"))
        spark.sql("CREATE DATABASE IF NOT EXISTS d")
        for using in ("delta", "parquet"):
            spark.sql(f"CREATE TABLE d.{using}{number} (id INT) USING {using}")
            row = spark.sql(f"SELECT {number} AS id").write.format(using)
            row.mode("append").saveAsTable(f"d.{using}")

    with spark_client.client(spark_host) as one, spark_client.client(spark_host) as other:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, (one, other), (1, 2)))
        assert len(one.catalog.listTables("d")) == 6 and not one.table("d.parquet2").count()
        assert rows_of(one.table("d.delta")) == rows_of(other.table("d.parquet")) == [(1,), (2,)]
        one.sql("DROP TABLE d.delta")
        assert other.catalog.tableExists("d.delta1") and not other.catalog.tableExists("d.delta")
        other.sql("DROP DATABASE d CASCADE")
        one.sql("CREATE DATABASE d")
        one.sql("CREATE TABLE d.parquet (id INT)")
        assert not other.table("d.parquet").count()
