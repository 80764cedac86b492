"""A session whose catalog is in a test's own folder."""

import pytest


@pytest.fixture
def sql(spark, tmp_path):
    """Runs statements, and returns the last one's rows as sorted tuples."""
    spark.conf.set("spark.sql.warehouse.dir", str(tmp_path / "warehouse"))

    def run(*statements):
        for text in statements:
            result = spark.sql(text.replace("$HERE", str(tmp_path)))
        return rows_of(result)

    return run


def rows_of(frame):
    return sorted(map(tuple, frame.collect()), key=repr)
