"""The test bed of medallion_job.py. The faults take it as they take the other."""

import json
import os
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from deltalake.exceptions import TableNotFoundError

from tests.chaos import workload
from tests.chaos.proxy import Proxy
from tests.chaos.testbed import PATIENCE_S, Driver
from tests.support.processes import TAILRACE
from tests.support.servers import wait_until
from tests.support.topics import Topic, read_topic

_KEY_ROWS = 50


class Job(Driver):
    def __init__(self, testbed, executors):
        self._log, self._children = testbed.folder / f"{len(testbed.drivers)}.log", set()
        job = Path(__file__).with_name("medallion_job.py")
        arguments = [testbed.kafka.address, testbed.topic.name, testbed.bucket, *testbed.flags]
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [*TAILRACE, "submit", "--no-ui", "--executors", str(executors), job, *arguments],
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=testbed.folder,
                env=os.environ | {"AWS_ENDPOINT_URL": testbed.proxy.endpoint},
            )


class MedallionTestbed:
    def __init__(self, folder, kafka, minio, bucket, flags=()):
        self.folder, self.kafka, self.bucket, self.flags = folder, kafka, bucket, flags
        self.proxy, self.topic, self.drivers = Proxy(minio.port), Topic(kafka), []
        self.feeder, self.harm, self.exits = workload.Feeder(self.topic), set(), []
        self._options = {"aws_endpoint_url": minio.endpoint, "aws_allow_http": "true"}

    @contextmanager
    def running(self):
        with self.proxy.running(), ExitStack() as stack:
            self.feeder.start()
            stack.callback(self.feeder.stop)
            stack.callback(lambda: [driver.kill_with_children() for driver in self.drivers])
            self.start_driver(1)
            self.wait_for_output()
            yield self

    @property
    def driver(self):
        return self.drivers[-1]

    def start_driver(self, executors):
        self.drivers.append(Job(self, min(executors, 2)))

    def wait(self, condition, what):
        """A fault may fail the job's own calls. It is then started again, as a pod would be."""

        def met():
            if self.driver.process.poll() is not None:
                self.exits.append(self.driver.log[-1000:])
                assert len(self.exits) <= 2 + len(self.drivers) // 2, self.exits
                self.driver.kill_with_children()
                self.start_driver(1)
            return condition()

        try:
            return wait_until(met, what, PATIENCE_S, 0.5)
        except TimeoutError as error:
            error.add_note(self.driver.log[-3000:])
            raise

    def expect_stop(self, driver, message):
        try:
            assert driver.process.wait(PATIENCE_S) == 1, driver.log[-3000:]
        finally:
            driver.kill_with_children()

    def table(self, name):
        return DeltaTable(f"{self.bucket}/{name}", storage_options=self._options)

    def _rows(self, name):
        with suppress(TableNotFoundError):
            found = QueryBuilder().register("t", self.table(name)).execute("SELECT * FROM t")
            return pa.table(found.read_all()).to_pylist()
        return []

    def look(self):
        """Silver is read first, so it can have nothing that bronze lacks."""
        silver, bronze = self._rows("silver"), self._rows("bronze")
        counts = Counter(row["id"] // _KEY_ROWS for row in bronze)
        if len({(row["partition"], row["offset"]) for row in bronze}) < len(bronze):
            self.harm.add("bronze has a message twice")
        if len({row["key"] for row in silver}) < len(silver):
            self.harm.add("silver has a key twice")
        if any(row["n"] > counts[row["key"]] for row in silver):
            self.harm.add("silver has counted a row twice")
        return bronze, silver

    def wait_for_output(self):
        """Until a row that has not been sent yet is in silver."""
        unsent = (self.feeder.rounds + 1) * workload.ROUND_ROWS // _KEY_ROWS
        self.wait(lambda: any(row["key"] > unsent for row in self.look()[1]), "output")
        self.driver.remember_children()

    def finish(self):
        """Compares both tables with the topic, and returns the number of its messages."""
        self.feeder.stop()
        sent = sorted(
            json.loads(each.value())["id"] for each in read_topic(self.kafka, self.topic.name)
        )
        with suppress(TimeoutError):
            self.wait(lambda: sum(row["n"] for row in self.look()[1]) >= len(sent), "the last rows")
        bronze, silver = self.look()
        totals = Counter()
        for number in sent:
            totals.update({(number // _KEY_ROWS, "n"): 1, (number // _KEY_ROWS, "total"): number})
        if sorted(row["id"] for row in bronze) != sent:
            self.harm.add("bronze differs from the topic")
        if {(row["key"], name): row[name] for row in silver for name in ("n", "total")} != totals:
            self.harm.add("silver differs from the topic")
        return len(sent)
