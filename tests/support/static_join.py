"""A PySpark stream of the keys 1 to 3, joined with a static frame that has the columns k and v."""

from contextlib import contextmanager
from dataclasses import dataclass

from tests.support import local_spark
from tests.support.local import LocalQuery, Project


@dataclass
class Join:
    project: Project
    query: LocalQuery

    def next_batch(self):
        self.project.add([{"k": k} for k in (1, 2, 3)])
        rows = self.query.drain().batches[-1].rows
        return {row["k"]: row["v"] for row in rows.to_pylist()} if rows else {}


@contextmanager
def joining(spark, host, project, table):
    keys = spark.readStream.schema("k INT").json(str(project.inbox))
    writer = keys.join(table, "k").select("k", "v").writeStream.format("memory").queryName("joined")
    with local_spark.running(host, writer, project.checkpoint) as query:
        yield Join(project, query)
