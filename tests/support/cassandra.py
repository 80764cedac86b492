"""A real Cassandra on loopback. It asks for a login, and takes connections with and without TLS."""

import socket
import uuid
from contextlib import suppress

import yaml
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable

from tests.support.servers import Server, free_port, maven_jars, write_certificate

_OPENED = [
    *(f"java.base/{each}" for each in ("java.io", "java.nio", "java.lang", "java.lang.reflect")),
    *(f"java.base/{each}" for each in ("java.util", "java.util.concurrent", "java.net")),
    *(f"java.base/jdk.internal.{each}" for each in ("misc", "ref", "reflect", "loader", "math")),
    *("java.base/java.util.concurrent.atomic", "java.base/java.math", "java.base/sun.nio.ch"),
    *("java.rmi/sun.rmi.registry", "java.rmi/sun.rmi.server", "java.sql/java.sql"),
    "jdk.management/com.sun.management.internal",
]
_QUICK_START = {
    "skip_wait_for_gossip_to_settle": 0,
    "ring_delay_ms": 0,
    "superuser_setup_delay_ms": 0,
    "auth_bcrypt_gensalt_log2_rounds": 4,
}
_LOGGING = """<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%level %logger{0} %msg%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root></configuration>"""


def install():
    return maven_jars("cassandra", ["org.apache.cassandra:cassandra-all:5.0.5"])


class Cassandra(Server):
    user = password = "cassandra"
    variables = {"CASSANDRA_USER": user, "CASSANDRA_PASSWORD": password}  # noqa: RUF012
    heap = "512m"

    def __init__(self, folder, port=None, **settings):
        super().__init__(folder)
        self.port, self._jars, self.session = port or self.port, install(), None
        write_certificate(self.folder, "127.0.0.1")
        pem = "".join((self.folder / name).read_text() for name in ("tls.key", "tls.crt"))
        storage_port = free_port()
        seeds = [{"seeds": f"127.0.0.1:{storage_port}"}]
        seeder = "org.apache.cassandra.locator.SimpleSeedProvider"
        keys = "org.apache.cassandra.security.PEMBasedSslContextFactory"
        config = {
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "num_tokens": 4,
            "listen_address": "127.0.0.1",
            "rpc_address": "127.0.0.1",
            "storage_port": storage_port,
            "native_transport_port": self.port,
            "seed_provider": [{"class_name": seeder, "parameters": seeds}],
            "commitlog_sync": "batch",
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            "auto_snapshot": False,
            "crypto_provider": {"class_name": "JREProvider"},
            "write_request_timeout": "20s",
            "client_encryption_options": {
                "enabled": True,
                "optional": True,
                "ssl_context_factory": {"class_name": keys, "parameters": {"private_key": pem}},
            },
        }
        (self.folder / "cassandra.yaml").write_text(yaml.safe_dump(config | settings))
        (self.folder / "logback.xml").write_text(_LOGGING)

    def command(self):
        own = {"config": (self.folder / "cassandra.yaml").as_uri(), "storagedir": self.folder}
        return [
            *("java", f"-Xmx{self.heap}", f"-javaagent:{next(self._jars.glob('jamm-*'))}"),
            *(f"--add-opens={each}=ALL-UNNAMED" for each in _OPENED),
            *(f"-Dcassandra.{name}={value}" for name, value in (own | _QUICK_START).items()),
            *("-Dcassandra-foreground=yes", "-Dlogback.configurationFile=logback.xml"),
            *("-cp", f"{self._jars}/*", "org.apache.cassandra.service.CassandraDaemon"),
        ]

    def ready(self):
        with socket.socket() as probe:  # The driver is slow to fail, and logs it.
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        cluster = Cluster(
            ["127.0.0.1"],
            self.port,
            protocol_version=4,
            auth_provider=PlainTextAuthProvider(self.user, self.password),
            schema_metadata_enabled=False,
        )
        with suppress(NoHostAvailable):
            session = cluster.connect()
            session.default_timeout = 60
            session.execute(
                "CREATE KEYSPACE IF NOT EXISTS test WITH replication = "
                "{'class': 'SimpleStrategy', 'replication_factor': 1}"
            )
            session.set_keyspace("test")
            self.session = session
            return True
        return False

    def stop(self):
        session, self.session = self.session, None
        if session:
            session.cluster.shutdown()
        super().stop()

    def table(self, columns):
        name = f"t{uuid.uuid4().hex[:12]}"
        self.session.execute(f"CREATE TABLE {name} ({columns})")
        return name

    def rows(self, table, columns="*"):
        return [tuple(row) for row in self.session.execute(f"SELECT {columns} FROM {table}")]

    def options(self, table, **more):
        """For a manifest's `cassandra`. The query also needs `variables` in its environment."""
        place = {"hosts": ["127.0.0.1"], "port": self.port, "keyspace": "test"}
        return place | {"table": table, **more}
