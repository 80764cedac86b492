"""A PySpark query on the batch loop of this process, without Ray."""

from contextlib import closing
from unittest import mock

from pyspark.errors import PySparkException
from tailrace.errors import QueryError

from tests.support.local import LocalQuery


def launch_of(host, writer, checkpoint):
    """What `writer.start()` would hand to the driver, which is in the job's process."""
    launches = []

    def keep(prepared, listener):
        launches.append(prepared("unused"))
        raise QueryError("Not started.")

    with mock.patch.object(host.runtime, "run", keep):
        try:
            writer.option("checkpointLocation", str(checkpoint)).start()
        except PySparkException:
            if not launches:
                raise
    return launches[0]


def running(host, writer, checkpoint, executors=2, clock=None):
    return closing(LocalQuery(launch_of(host, writer, checkpoint), executors, clock))
