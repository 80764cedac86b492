"""A real MongoDB on loopback. It asks for a login, and takes connections with and without TLS."""

import uuid
from contextlib import suppress

from pymongo import MongoClient
from pymongo.errors import ConnectionFailure

from tests.support.servers import CACHE, Server, conda_packages, write_certificate


def install():
    if not (program := CACHE / "mongodb/bin/mongod").exists():
        conda_packages(CACHE / "mongodb", "mongodb=8.0")
    return program


class MongoDB(Server):
    user, password = "tailrace", "mongodb-test-secret"
    variables = {"MONGODB_USER": user, "MONGODB_PASSWORD": password}  # noqa: RUF012

    def __init__(self, folder):
        super().__init__(folder)
        self._program, self.client = install(), None
        self.uri = f"mongodb://127.0.0.1:{self.port}"
        self.uri_with_login = self.uri.replace("//", f"//{self.user}:{self.password}@")
        (self.folder / "data").mkdir()
        write_certificate(self.folder, "127.0.0.1")
        pem = "".join((self.folder / name).read_text() for name in ("tls.key", "tls.crt"))
        (self.folder / "both.pem").write_text(pem)

    def command(self):
        return [
            *(self._program, "--dbpath=data", "--bind_ip=127.0.0.1", f"--port={self.port}"),
            *("--auth", "--nounixsocket", "--wiredTigerCacheSizeGB=0.5", "--quiet"),
            *("--tlsMode=allowTLS", "--tlsCertificateKeyFile=both.pem", "--tlsCAFile=tls.crt"),
            "--tlsAllowConnectionsWithoutCertificates",
            "--setParameter=diagnosticDataCollectionEnabled=false",
            "--setParameter=enableTestCommands=1",
        ]

    def ready(self):
        with (
            suppress(ConnectionFailure),
            MongoClient(self.uri, serverSelectionTimeoutMS=200) as new,
        ):
            new.admin.command("ping")
            if self.client is None:  # The first user needs no login.
                durable = {"writeConcern": {"j": True}}
                new.admin.command(
                    "createUser", self.user, pwd=self.password, roles=["root"], **durable
                )
                self.client = MongoClient(self.uri_with_login, serverSelectionTimeoutMS=2000)
            return True
        return False

    def collection(self):
        """A new name. The collection is not there yet."""
        return self.client["test"][f"c{uuid.uuid4().hex[:12]}"]

    def options(self, collection, **more):
        """For a manifest's `mongodb`. The query also needs `variables` in its environment."""
        return {"uri": self.uri, "database": "test", "collection": collection.name, **more}
