"""A client that is still open at exit would call its stopped server for ten minutes."""

import gc

from tests.support.spark_client import server

from pyspark.sql.connect.session import SparkSession  # isort: skip


def test_a_stopping_server_closes_the_clients_in_its_process():
    with server() as host:
        earlier = SparkSession.builder.remote(host.url).create()
        gc.freeze()  # As the driver does when the first query starts.
        later = SparkSession.builder.remote(host.url).create()
    were_closed = earlier.client.is_closed, later.client.is_closed
    earlier.stop(), later.stop()  # Or one would stay PySpark's default session for later tests.
    assert were_closed == (True, True)
