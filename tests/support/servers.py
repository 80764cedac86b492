"""Real Apache Kafka and MinIO on loopback.

python -m tests.support.servers install    # fetch all the tests' servers into .cache/
python -m tests.support.servers start      # run both until Ctrl-C
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

CACHE = Path(__file__).resolve().parents[2] / ".cache"
NOBODY = 65534
# Some servers will not run as root. The capability lets them into root's temporary folders.
_AS_NOBODY = [
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
]
AS_USER = [] if os.getuid() else _AS_NOBODY
KAFKA_JARS = [
    "org.apache.kafka:kafka_2.13:4.1.2",
    "org.slf4j:slf4j-api:2.0.17",
    "org.slf4j:slf4j-simple:2.0.17",
]
QUICK_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions "
    "-XX:-BytecodeVerificationRemote -Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
)


class CannotSetUp(Exception):
    pass


@contextmanager
def or_skip(name):
    try:
        yield
    except CannotSetUp as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{name} could not be set up: {error}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, what, timeout=150, every=0.02):
    """Looks less often as time passes, to leave the cores to what it waits for."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(max(every, min(waited / 10, 0.25)))
    return value


def run_tool(*command, cwd=None):
    if not shutil.which(command[0]):
        raise CannotSetUp(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise CannotSetUp(f"{command[0]} failed: {(done.stdout + done.stderr)[-500:]}")
    return done.stdout


def maven_jars(name, coordinates):
    """A folder with the artifacts and all that they depend on."""
    folder = CACHE / name
    if not (folder / "libs").is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        entry = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
        needs = "".join(f"<dependency>{entry(*c.split(':'))}</dependency>" for c in coordinates)
        (folder / "pom.xml").write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{entry('tailrace', name, 1)}"
            f"<dependencies>{needs}</dependencies></project>"
        )
        options = ["-DincludeScope=runtime", "-DoutputDirectory=fetching"]
        run_tool("mvn", "-q", "-B", "dependency:copy-dependencies", *options, cwd=folder)
        (folder / "fetching").rename(folder / "libs")
    return folder / "libs"


def conda_packages(folder, *packages):
    tool = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), "micromamba")
    channel = ["--override-channels", "-c", "conda-forge"]
    run_tool(tool, "create", "-y", "-q", "-p", str(folder), *channel, *packages)


def write_certificate(folder, *addresses):
    """tls.crt, which is its own authority, and tls.key."""
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "tls.key", "-out", "tls.crt"]
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{',IP:'.join(addresses)}"]
    run_tool("openssl", "req", "-x509", "-days", "2", *key, *subject, cwd=folder)


def minio_program():
    program = CACHE / "minio" / "bin" / "minio"
    if not program.exists():
        if found := shutil.which("minio"):
            return found
        conda_packages(CACHE / "minio", "minio-server")
    return str(program)


class Server:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.process = None

    def start(self):
        with (self.folder / "server.log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), env=self.environment(), cwd=self.folder, stdout=log, stderr=log
            )
        wait_until(lambda: self.process.poll() is not None or self.ready(), type(self).__name__)
        if self.process.poll() is not None:
            raise CannotSetUp((self.folder / "server.log").read_text()[-500:])

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def running(self):
        try:
            self.start()
            yield self
        finally:
            self.stop()

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def environment(self):
        return dict(os.environ)


class Broker(Server):
    """One Kafka process, which is also a controller."""

    def __init__(self, folder, heap):
        super().__init__(folder)
        self.address, self.controller = f"127.0.0.1:{self.port}", f"127.0.0.1:{free_port()}"
        self._java = ["java", f"-Xmx{heap}", "-cp", f"{maven_jars('kafka', KAFKA_JARS)}/*"]
        self._config = self.folder / "kafka.properties"

    def format(self, cluster_id, members, own_settings):
        self.id, copies = members.index(self) + 1, len(members)
        settings = {
            "process.roles": "broker,controller",
            "node.id": self.id,
            "controller.quorum.voters": ",".join(
                f"{n}@{each.controller}" for n, each in enumerate(members, 1)
            ),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self.controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": self.folder / "data",
            "log.retention.ms": -1,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": copies,
            "offsets.topic.num.partitions": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": copies // 2 + 1,
            "transaction.state.log.num.partitions": copies,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "quota.window.num": 3,  # Seconds of a quota that a client may use in one burst.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
        } | own_settings
        self._config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        options = [f"--cluster-id={cluster_id}", "--config", str(self._config)]
        run_tool(*self._java, "kafka.tools.StorageTool", "format", *options)

    def limit(self, client_id, bytes_per_s):
        """Sets a quota on what the client may write and read."""
        quotas = f"producer_byte_rate={bytes_per_s},consumer_byte_rate={bytes_per_s}"
        change = ["--alter", "--add-config", quotas, "--client", client_id]
        tool = ["kafka.admin.ConfigCommand", "--bootstrap-server", self.address]
        run_tool(*self._java, *tool, *change)

    def command(self):
        return [*self._java, "kafka.Kafka", str(self._config)]

    def ready(self):
        with suppress(OSError, KafkaException):
            socket.create_connection(("127.0.0.1", self.port)).close()
            self.admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
            return self.id in self.admin.list_topics(timeout=2).brokers
        return False


def new_cluster_id():
    return f"{uuid.uuid4().hex[:21]}A"


class Kafka(Broker):
    """A cluster of one, with more ports for SASL, TLS and both."""

    password = "kafka-test-secret"
    replicas = 1

    def __init__(self, folder):
        super().__init__(folder, heap="1g")
        secure = ("SASL_SSL", "SASL_PLAINTEXT", "SSL")
        self.addresses = {"PLAINTEXT": self.address} | {
            protocol: f"127.0.0.1:{free_port()}" for protocol in secure
        }
        self.secure_address = self.addresses["SASL_SSL"]
        listeners = ",".join(map("://".join, self.addresses.items()))
        write_certificate(self.folder, "127.0.0.1")
        pem = "".join((self.folder / name).read_text() for name in ("tls.key", "tls.crt"))
        (self.folder / "both.pem").write_text(pem)
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        settings = {
            "listeners": f"{listeners},CONTROLLER://{self.controller}",
            "advertised.listeners": listeners,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{login} required user_tailrace="{self.password}";'
            ),
            "listener.name.sasl_ssl.ssl.client.auth": "required",
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.sasl_plaintext.scram-sha-512.connections.max.reauth.ms": 2000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "both.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "tls.crt",
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{each}:{each}" for each in self.addresses)]
            ),
        }
        self.format(new_cluster_id(), [self], settings)


class Minio(Server):
    user, password = "tailrace", "tailrace-test-secret"

    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._program = minio_program()
        run_tool("curl", "--version")  # For make_bucket.

    def command(self):
        address = f"127.0.0.1:{self.port}"
        return [self._program, "server", "data", "--address", address, "--certs-dir", "certs"]

    def environment(self):
        keys = {"MINIO_ROOT_USER": self.user, "MINIO_ROOT_PASSWORD": self.password}
        return os.environ | keys | {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError):
            return direct.open(f"{self.endpoint}/minio/health/cluster", timeout=2).status == 200
        return False

    def make_bucket(self, name):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{self.user}:{self.password}"]
        unsigned = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--noproxy", "*"]
        run_tool("curl", "-fsS", "-X", "PUT", *signing, *unsigned, f"{self.endpoint}/{name}")


def installers():
    """The `install` function of each module here that has one."""
    modules = sorted(Path(__file__).parent.glob("*.py"))
    names = [each.stem for each in modules if "\ndef install()" in each.read_text()]
    return [import_module(f"tests.support.{name}").install for name in names]


def main(action):
    from tests.support import seaweedfs, spark

    with ThreadPoolExecutor(4) as threads:  # Maven goes in turn: its runs share a repository.
        programs = (spark.python, spark.install_examples, minio_program, seaweedfs.install)
        beside = [threads.submit(each) for each in programs]
        others = [each for each in installers() if each not in programs]
        for install in (partial(maven_jars, "kafka", KAFKA_JARS), *others):
            install()
        for each in beside:
            each.result()
    if action == "start":
        with (
            tempfile.TemporaryDirectory() as first,
            tempfile.TemporaryDirectory() as second,
            Kafka(first).running() as kafka,
            Minio(second).running() as minio,
            suppress(KeyboardInterrupt),
        ):
            minio.make_bucket("tailrace")
            print(f"Kafka: {kafka.address}")
            print(f"MinIO: {minio.endpoint}, bucket tailrace, keys {minio.user} {minio.password}")
            signal.pause()


if __name__ == "__main__":
    if sys.argv[1:] not in (["install"], ["start"]):
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except CannotSetUp as error:
        sys.exit(f"Cannot set the servers up: {error}")
