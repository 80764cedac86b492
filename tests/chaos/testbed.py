"""One query from Kafka into every durable sink, its servers, and whoever watches them."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from tailrace.errors import Refused

from tests.chaos import checker, workload
from tests.chaos.proxy import Proxy
from tests.support.local import LocalQuery, launch_of
from tests.support.processes import actors, kill_if_running, write_manifest
from tests.support.servers import CACHE, wait_until
from tests.support.topics import Topic

PATIENCE_S = 240
_PARTITIONS = 2
TRIGGERS = {"batches": {"processingTime": "0s"}, "continuous": {"continuous": "200ms"}}


class Driver:
    def __init__(self, testbed, executors):
        folder = Path(tempfile.mkdtemp(prefix="driver-", dir=testbed.folder))
        spec = testbed.spec | {
            "executors": {"replicas": executors},
            "trigger": TRIGGERS[testbed.mode],
        }
        manifest = write_manifest(folder, spec)
        self._log = folder / "log"
        self._children = set()
        arguments = testbed.arguments or next(testbed.sizes)
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "tests.chaos.driver", manifest, *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=CACHE.parent,
                env=os.environ | testbed.variables,
                text=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    def executors(self):
        return [psutil.Process(pid) for pid in sorted(actors(self.process, "Executor"))]

    def tell(self, line):
        print(line, file=self.process.stdin, flush=True)

    def remember_children(self):
        with suppress(psutil.Error):
            if self.process.is_running():
                self._children.update(self.process.children(recursive=True))

    def kill(self):
        """The driver alone. Its executors go on until they notice."""
        self.remember_children()
        kill_if_running(self.process)
        self.process.wait()

    def kill_with_children(self):
        self.kill()
        for process in self._children:
            kill_if_running(process)


class ChaosTestbed:
    def __init__(
        self,
        folder,
        kafka,
        minio,
        bucket,
        postgres,
        mode,
        arguments=(),
        has_files=False,
        joined=None,
    ):
        self.folder, self.kafka, self.arguments = folder, kafka, arguments
        self.sizes, joined = cycle([["large"], []]), joined or {}
        self.proxy, self.drivers, self.mode = Proxy(minio.port), [], mode
        self.variables = postgres.variables | {"AWS_ENDPOINT_URL": self.proxy.endpoint}
        for each in joined.values():
            self.variables |= each.variables
        self.servers = [postgres, *(each.server for each in joined.values() if each.server)]
        source, output = Topic(kafka, _PARTITIONS), Topic(kafka, _PARTITIONS)
        database, parquet = postgres.make_database(), checker.Parquet(minio, bucket)
        self.spec = {
            "sources": [source.source() | workload.SOURCE],
            "sql": workload.SQL,
            "sinks": [
                {"files": {"path": f"{bucket}/files"}},
                {"kafka": {"bootstrapServers": kafka.address, "topic": output.name}},
                {"postgres": postgres.options(database, table="output")},
                {"delta": {"path": f"{bucket}/delta"}},
                *({"name": name} | each.sink for name, each in joined.items()),
            ],
            "checkpoint": {"location": f"{bucket}/checkpoint"},
        }
        self.upload, self.bucket, self.store = workload.Upload(folder / "in"), bucket, parquet.store
        if has_files:  # Which continuous mode cannot read.
            self.spec["sources"].append(self.upload.source)
            self.spec["sql"] = workload.FILES_SQL
        self.feeder, self.messages = workload.Feeder(source), checker.Messages(output, _PARTITIONS)
        self.checker = checker.Checker(
            {
                "files": parquet.in_folder,
                "kafka": lambda: list(self.messages.rows),
                "postgres": partial(checker.in_table, postgres, database),
                "delta": parquet.in_delta_table,
            }
            | {name: each.read for name, each in joined.items()}
        )

    @contextmanager
    def running(self):
        with self.proxy.running(), ExitStack() as stack:
            for thread in (self.feeder, self.messages, self.checker):
                thread.start()
                stack.callback(thread.stop)
            stack.callback(lambda: [driver.kill_with_children() for driver in self.drivers])
            self.start_driver(2)
            self.wait_for_output()
            yield self

    @property
    def driver(self):
        return self.drivers[-1]

    def start_driver(self, executors):
        self.drivers.append(Driver(self, executors))

    def expect_refusal(self, message, **changes):
        """Of a start in this process, which spares it the executors that it would never use."""
        with patch.dict(os.environ, self.variables), pytest.raises(Refused, match=message):
            LocalQuery(launch_of(self.spec | changes)).close()

    def expect_stop(self, driver, message):
        """It is the newest no more, if it was."""
        try:
            assert driver.process.wait(PATIENCE_S) == 1, driver.log[-3000:]
            assert message in driver.log, driver.log[-3000:]
        finally:
            driver.kill_with_children()
        self.drivers.remove(driver)

    def wait(self, condition, what):
        """The newest driver must outlive every fault that does not kill it."""

        def met():
            assert self.driver.process.poll() is None, self.driver.log[-3000:]
            return condition()

        try:
            return wait_until(met, what, PATIENCE_S)
        except TimeoutError as error:
            error.add_note(self.driver.log[-3000:])
            raise

    def wait_for_output(self):
        """Until a row that has not been sent yet is in a sink."""
        unsent = (self.feeder.rounds + 1) * workload.ROUND_ROWS
        self.wait(lambda: self.messages.newest_id >= unsent, "output")
        self.driver.remember_children()

    def wait_for_the_mode(self):
        """A continuous query catches up in batches, and a fault should meet it flowing."""
        if self.mode == "continuous":
            epochs = self.driver.log.count(": epoch ")
            self.wait(lambda: self.driver.log.count(": epoch ") > epochs, "an epoch")

    def finish(self):
        """What each sink has suffered, if anything."""
        self.wait(lambda: self.feeder.rounds > 2 * workload.DELAY_ROUNDS, "some windows to close")
        self.feeder.stop()
        self.driver.tell("finish")
        assert self.driver.process.wait(PATIENCE_S) == 0, self.driver.log[-3000:]
        self.checker.stop()
        whole = workload.whole_output(self.feeder.rounds, self.upload.rows)
        with suppress(TimeoutError):
            wait_until(lambda: len(set(self.messages.rows)) >= len(whole), "the consumer", 20)
        self.checker.look(whole)
        return self.checker.harm
