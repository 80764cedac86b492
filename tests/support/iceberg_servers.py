"""Apache's Iceberg REST server on loopback, and real Spark with Iceberg."""

import socket
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import spark, spark_delta
from tests.support.servers import (
    CACHE,
    QUICK_JAVA_OPTIONS,
    Server,
    maven_jars,
    or_skip,
    run_tool,
)

VERSION = "1.12.0"
SPARK_VERSION = "4.1.4"
"""Iceberg has no runtime for a newer Spark."""
_EXTENSIONS = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
_REST_JARS = [
    f"org.apache.iceberg:iceberg-core:{VERSION}",
    "org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.15",
    "dev.failsafe:failsafe:3.3.2",
    "org.xerial:sqlite-jdbc:3.50.3.0",
    "org.apache.hadoop:hadoop-client-api:3.4.1",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
]


def _jar(artifact, classifier=""):
    folder = CACHE / "iceberg-jars"
    jar = folder / f"{artifact}-{VERSION}{classifier and '-'}{classifier}.jar"
    if not jar.exists():
        folder.mkdir(parents=True, exist_ok=True)
        name = f"org.apache.iceberg:{artifact}:{VERSION}:jar{classifier and ':'}{classifier}"
        options = [f"-Dartifact={name}", f"-DoutputDirectory={folder}"]
        run_tool("mvn", "-q", "-B", "dependency:copy", *options, cwd=folder)
    return str(jar)


def install():
    """The REST server's class path. Its servlet is in Iceberg's jar of tests."""
    return f"{maven_jars('iceberg-rest', _REST_JARS)}/*:{_jar('iceberg-core', 'tests')}"


class RestCatalog(Server):
    def __init__(self, folder, minio=None, bucket=None):
        """With MinIO, its warehouse is in the bucket."""
        super().__init__(folder)
        self.uri, self._class_path = f"http://127.0.0.1:{self.port}", install()
        self._settings = {"uri": "jdbc:sqlite:catalog.db", "warehouse": self.folder / "warehouse"}
        if minio:
            self._class_path += f":{_jar('iceberg-aws')}:{_jar('iceberg-aws-bundle')}"
            self._settings |= s3_settings(minio) | {"warehouse": f"{bucket}/warehouse"}
        run_tool("javac", "-version")

    def command(self):
        program = ["-cp", self._class_path, Path(__file__).with_name("IcebergRest.java")]
        settings = self._settings | {"clients": 1}
        arguments = [str(self.port), *(f"{key}={value}" for key, value in settings.items())]
        return ["java", "-Xmx256m", *QUICK_JAVA_OPTIONS.split(), *program, *arguments]

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


def s3_settings(minio):
    """With the keys and the region given, the AWS SDK asks no metadata address."""
    return {
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "client.region": "us-east-1",
        "s3.endpoint": minio.endpoint,
        "s3.path-style-access": "true",
        "s3.access-key-id": minio.user,
        "s3.secret-access-key": minio.password,
    }


def catalog_settings(name, **properties):
    own = {f"spark.sql.catalog.{name}.{key}": str(value) for key, value in properties.items()}
    return {f"spark.sql.catalog.{name}": "org.apache.iceberg.spark.SparkCatalog"} | own


def spark_settings():
    jars = [_jar("iceberg-spark-runtime-4.1_2.13"), _jar("iceberg-aws-bundle")]
    jars += map(str, maven_jars("iceberg-rest", _REST_JARS).glob("sqlite-jdbc*"))
    return {"spark.driver.extraClassPath": ":".join(jars), "spark.sql.extensions": _EXTENSIONS}


@contextmanager
def real_spark(tuning=spark_delta.QUICK):
    with or_skip("Spark with Iceberg"):
        python, settings = spark.python(SPARK_VERSION), spark_settings()
    with spark_delta.peer(python, tuning | settings) as peer:
        yield peer
