"""Acts on the settings that say how Spark would launch a job: its master, jars and files.

They may come from the command line, a manifest, the builder or a SparkConf.
"""

import re
import time
from collections.abc import Mapping
from pathlib import Path

from tailrace.runtime.cluster import cores
from tailrace.spark.classic.added_files import AddedFiles
from tailrace.spark.classic.submit_options import settings_in_environment
from tailrace.spark.connect.host import Host
from tailrace.spark.connect.options import warn_once
from tailrace.spark.connect.session import ClientSession
from tailrace.spark.connect.settings.rules import SPARK_VERSION
from tailrace.spec.operations import MAX_EXECUTORS

_BUILT_IN = re.compile(
    r"spark-(sql-kafka|streaming|token-provider|avro|sql-kinesis)|kafka[-_]|commons-pool"
    r"|^(io.delta[:_])?delta-|postgresql|mysql|mariadb"
    r"|iceberg-|hadoop-|aws-java-sdk|awssdk|^org.apache.spark:"
    r"|(elastic|open)search-(spark|hadoop)|spark-redis|jedis|gcs-connector|azure-storage"
    r"|mongo|bson|cassandra|java-driver|jsr166e"
)
"""Jars whose work Tailrace does itself."""
_OF_OLDER_SPARK = re.compile(
    r"org\.apache\.spark:[^:]+:[23]\..*|(org\.apache\.spark_)?spark-"
    r"(sql-kafka-0-10|token-provider-kafka-0-10|streaming-(kafka|kinesis)[\w-]*|avro|protobuf)"
    r"_2\.1\d-[23]\..*jar"
    r"|.*(mongo-spark|spark-cassandra)-connector[\w-]*_2\.1[12]\b.*"  # Spark 4 needs Scala 2.13.
)


class Deployment:
    def __init__(self, host: Host) -> None:
        assert host.spec.python
        self._host, self._job = host, host.spec.python
        self._identity = {
            "spark.app.id": f"tailrace-{time.time_ns() // 1_000_000}",
            "spark.app.name": Path(self._job.file).stem,
            "spark.master": "local[*]",
        }
        self._given: dict[str, str] = {}
        self._said: set[str] = set()
        self._added: set[tuple[str, str]] = set()
        self.files = AddedFiles(host, lambda path: self._session().storage_at(path))

    def apply(self, given: Mapping[str, str]) -> None:
        """`given` are the settings in the job's code. Each setting takes effect only once."""
        host = self._host
        conf = settings_in_environment() | self._job.conf
        self._given |= given
        settings = conf | self._given
        conf |= self._version(settings)
        count = host.spec.executors.replicas or self._executors(conf)
        host.spec = host.spec.model_copy(
            update={
                "python": self._job.model_copy(update={"conf": self._identity | conf}),
                "executors": host.spec.executors.model_copy(update={"replicas": count}),
            }
        )
        self._explain(settings)
        self._add_files(settings)

    def _version(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Spark's own jars tell which version a job was written for."""
        if SPARK_VERSION in settings or "spark_version" in self._host.spec.model_fields_set:
            return {}
        if not (jar := next(filter(_OF_OLDER_SPARK.fullmatch, _jars(settings)), None)):
            return {}
        self._say(
            f"The job runs with Spark 3.5's defaults, such as ANSI off, because it names {jar}. "
            "For Spark 4's, use --spark-version 4."
        )
        return {SPARK_VERSION: "3.5"}

    def _executors(self, settings: Mapping[str, str]) -> int | None:
        """An executor uses one core. None stands for all. The job's own code has no say in it."""
        runtime = self._host.runtime
        if runtime.in_pod:
            return None
        master = settings.get("spark.master", "")
        if local := re.fullmatch(r"local(?:\[(\d{1,9}|\*).*\])?", master):
            wanted = _number(local[1] or "1") if runtime.is_embedded else None
        else:
            each = _number(settings.get("spark.executor.cores")) or 1
            count = _number(settings.get("spark.executor.instances"))
            limits = (count and count * each, _number(settings.get("spark.cores.max")))
            wanted = min(filter(None, limits), default=None)
        return wanted and min(wanted, cores() if runtime.is_embedded else MAX_EXECUTORS)

    def _explain(self, settings: Mapping[str, str]) -> None:
        if _is_for_cluster(settings) and self._host.runtime.is_embedded:
            self._say(
                "The job runs on this machine, and not on Spark's cluster. A path with no scheme "
                "is local. For a cluster, use --ray-address or Kubernetes."
            )
        if settings.get("spark.driver.supervise") == "true" and not self._host.runtime.in_pod:
            self._say("Nothing restarts the job if it fails. On Kubernetes, the operator does.")
        if others := [jar for jar in _jars(settings) if not _BUILT_IN.search(jar)]:
            self._say(
                f"There is no JVM to load {', '.join(others)}. Whatever needs that is refused."
            )

    def _add_files(self, settings: Mapping[str, str]) -> None:
        def new(*keys: str) -> list[str]:
            found = [(key, path) for key in keys for path in _listed(settings, key)]
            paths = [path for key, path in found if (key, path) not in self._added]
            self._added.update(found)
            return paths

        for path in reversed(new("spark.submit.pyFiles")):
            self.files.add_module(path)
        names = [
            *map(self.files.add_file, new("spark.files", "spark.yarn.dist.files")),
            *map(self.files.add_archive, new("spark.archives", "spark.yarn.dist.archives")),
        ]
        if _is_for_cluster(settings) and not self._host.runtime.in_pod:
            for name in names:
                self.files.show_in_working_folder(name)

    def _session(self) -> ClientSession:
        """A session that only resolves the settings for storage."""
        session = ClientSession(self._host, "deployment")
        for key, value in self._given.items():
            if key.startswith(("spark.hadoop.", "fs.")):
                session.settings.set(key, value)
        return session

    def _say(self, message: str) -> None:
        warn_once(self._said, message)


def _is_for_cluster(settings: Mapping[str, str]) -> bool:
    is_remote = settings.get("spark.master", "").startswith(("yarn", "spark:", "k8s:", "mesos:"))
    return is_remote or settings.get("spark.submit.deployMode") == "cluster"


def _jars(settings: Mapping[str, str]) -> list[str]:
    files = (Path(path.partition("?")[0]).name for path in _listed(settings, "spark.jars"))
    return [*_listed(settings, "spark.jars.packages"), *files]


def _listed(settings: Mapping[str, str], key: str) -> list[str]:
    return list(filter(None, map(str.strip, settings.get(key, "").split(","))))


def _number(text: str | None) -> int | None:
    return int(text) or None if text and re.fullmatch(r"\d{1,9}", text) else None
