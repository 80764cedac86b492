"""Redis on loopback, with a password, and a second port for TLS."""

import shutil
from contextlib import ExitStack, contextmanager, suppress
from typing import ClassVar

import redis

from tests.support.servers import (
    CACHE,
    Server,
    conda_packages,
    free_port,
    wait_until,
    write_certificate,
)


def install():
    if not (program := CACHE / "redis/bin/redis-server").exists():
        if found := shutil.which("redis-server"):
            return found
        conda_packages(CACHE / "redis", "redis-server")
    return str(program)


class Redis(Server):
    password = "redis-test-secret"
    variables: ClassVar = {"REDIS_PASSWORD": password}

    def __init__(self, folder, **settings):
        super().__init__(folder)
        self.tls_port = free_port()
        write_certificate(self.folder, "127.0.0.1")
        self.certificate = (self.folder / "tls.crt").read_text()
        self._settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "requirepass": self.password,
            "save": "",
            "tls_port": self.tls_port,
            "tls_cert_file": "tls.crt",
            "tls_key_file": "tls.key",
            "tls_ca_cert_file": "tls.crt",
            "tls_auth_clients": "no",
        } | settings
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=self.password, decode_responses=True, retry=None
        )

    def command(self):
        options = ((f"--{n.replace('_', '-')}", str(v)) for n, v in self._settings.items())
        return [install(), *(word for option in options for word in option)]

    def ready(self):
        with suppress(redis.RedisError):
            return self.client.ping()
        return False

    def hashes(self, table):
        """By the part of the key after the table."""
        keys = self.client.keys(f"{table}:*")
        with self.client.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.hgetall(key)
            return dict(
                zip((key[len(table) + 1 :] for key in keys), pipeline.execute(), strict=True)
            )


@contextmanager
def cluster_of_two(folder):
    with ExitStack() as stack:
        nodes, buses = [], [free_port(), free_port()]
        for n, bus in enumerate(buses):
            (folder / str(n)).mkdir()
            node = Redis(folder / str(n), cluster_enabled="yes", cluster_port=bus)
            nodes.append(stack.enter_context(node.running()))
            node.client.execute_command("CLUSTER ADDSLOTSRANGE", 8192 * n, 8192 * n + 8191)
            node.client.execute_command("CLUSTER SET-CONFIG-EPOCH", n + 1)
        nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port, buses[1])
        states = lambda: {each.client.cluster("info")["cluster_state"] for each in nodes}  # noqa: E731
        wait_until(lambda: states() == {"ok"}, "the cluster")
        yield nodes
