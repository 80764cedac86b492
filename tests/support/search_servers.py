"""OpenSearch and Elasticsearch on loopback, each as a cluster of one node."""

import base64
import json
import os
import shutil
import ssl
import urllib.error
import urllib.request
from contextlib import suppress

import psutil

from tests.support.servers import (
    AS_USER,
    CACHE,
    Server,
    conda_packages,
    free_port,
    run_tool,
    write_certificate,
)


def install():
    """Only OpenSearch. The tests of Elasticsearch are long ones, and fetch it themselves."""
    if not (home := CACHE / "opensearch/libexec/opensearch").exists():
        conda_packages(CACHE / "opensearch", "--no-deps", "opensearch=2.19")
    return home


def fetch_alone(artifact, folder):
    """From Maven, without what it depends on."""
    folder.mkdir(parents=True, exist_ok=True)
    options = [f"-Dartifact={artifact}", "-DoutputDirectory=."]
    run_tool("mvn", "-q", "-B", "dependency:copy", *options, cwd=folder)


def elasticsearch_home(version):
    """Elastic's distribution for tests, which has security but no scripts or ingest processors."""
    folder = CACHE / "elasticsearch"
    if not (home := folder / f"elasticsearch-{version}").exists():
        name = f"org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip"
        fetch_alone(name, folder)
        run_tool("unzip", "-q", f"{home.name}.zip", cwd=folder)
    return home


class _SearchServer(Server):
    user = password = certificate = None
    heap, largest_request = "400m", "1mb"

    def _settings(self):
        return {
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": free_port(),
            "discovery.type": "single-node",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
            "http.max_content_length": self.largest_request,
            "path.data": self.folder / "data",
            "path.logs": self.folder / "logs",
        }

    def sink(self, **options):
        """As in a manifest."""
        own = {"hosts": [f"127.0.0.1:{self.port}"], "tls": {"enabled": bool(self.certificate)}}
        return {self.kind: own | options}

    @property
    def variables(self):
        given = {"USER": self.user, "PASSWORD": self.password, "CA_CERT": self.certificate}
        return {f"{self.kind.upper()}_{name}": value for name, value in given.items() if value}

    def ssl_context(self):
        return self.certificate and ssl.create_default_context(cadata=self.certificate)

    def call(self, method, path, body=None):
        """The answer, even if it is an error."""
        headers = {"Content-Type": "application/json"}
        if self.user:
            login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
            headers["Authorization"] = f"Basic {login}"
        url = f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(
            url, body and json.dumps(body).encode(), headers, method=method
        )
        context = self.ssl_context()
        secure = [urllib.request.HTTPSHandler(context=context)] if context else []
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), *secure)
            return json.load(direct.open(request, timeout=60))
        except urllib.error.HTTPError as error:
            return json.load(error)

    def ready(self):
        with suppress(OSError, ValueError):
            return self.call("GET", "/_cluster/health").get("status") in ("green", "yellow")
        return False

    def hits(self, index, most=10_000):
        """None if not all could be read."""
        self.call("POST", f"/{index}/_refresh")
        found = self.call("GET", f"/{index}/_search?size={most}")
        return None if "error" in found or found["_shards"]["failed"] else found["hits"]["hits"]

    def documents(self, index):
        return {hit["_id"]: hit["_source"] for hit in self.hits(index)}


class OpenSearch(_SearchServer):
    """Java is started directly, and with few modules, to spare the tests several seconds."""

    kind, prefix = "opensearch", "opensearch"

    def command(self):
        shipped, home = install(), self.folder / "home"
        if not home.exists():
            for name in ("transport-netty4", "ingest-common", "lang-painless"):
                shutil.copytree(shipped / "modules" / name, home / "modules" / name)
            for name in ("config", "lib"):
                shutil.copytree(shipped / name, home / name)
            for name in ("bin", "plugins", "tmp"):
                (home / name).mkdir()
        places = {"opensearch.path.home": home, "opensearch.path.conf": home / "config"}
        places |= {"java.io.tmpdir": home / "tmp", "opensearch.distribution.type": "tar"}
        java = [
            "java",
            f"-Xmx{self.heap}",
            "-Dlog4j2.disable.jmx=true",
            "-Djava.security.manager=allow",
        ]
        return [
            *AS_USER,
            *java,
            *(f"-D{name}={value}" for name, value in places.items()),
            *("-cp", f"{home}/lib/*", "org.opensearch.bootstrap.OpenSearch"),
            *(f"-E{name}={value}" for name, value in self._settings().items()),
        ]


class Elasticsearch(_SearchServer):
    """With TLS and logins. The user `appender` may only add documents."""

    kind, prefix, version = "elasticsearch", "es", "8.17.4"
    user, password = "writer", "elasticsearch-test-secret"
    _launcher = None

    def __init__(self, folder):
        super().__init__(folder)
        self._home, config = elasticsearch_home(self.version), self.folder / "config"
        shutil.copytree(self._home / "config", config)
        (config / "jvm.options").write_text(f"-Xms{self.heap}\n-Xmx{self.heap}\n-XX:+UseSerialGC\n")
        write_certificate(config, "127.0.0.1")
        self.certificate = (config / "tls.crt").read_text()
        rights = {"names": ["*"], "privileges": ["create_doc", "auto_configure"]}
        (config / "roles.yml").write_text(f"appender:\n  indices: [{json.dumps(rights)}]\n")
        for user, role in [(self.user, "superuser"), ("appender", "appender")]:
            tool = [
                *map("=".join, self._variables().items()),
                f"{self._home}/bin/elasticsearch-users",
            ]
            run_tool("env", *tool, "useradd", user, "-p", self.password, "-r", role)

    def _variables(self):
        java = os.path.realpath(shutil.which("java") or "java").removesuffix("/bin/java")
        return {"ES_JAVA_HOME": java, "ES_PATH_CONF": str(self.folder / "config")}

    def environment(self):
        return os.environ | self._variables()

    def command(self):
        tls = {"enabled": "true", "certificate": "tls.crt", "key": "tls.key"}
        settings = {f"xpack.security.http.ssl.{name}": value for name, value in tls.items()}
        settings |= {"xpack.security.enabled": "true"}
        settings |= self._settings()
        return [
            *AS_USER,
            str(self._home / "bin/elasticsearch"),
            *(f"-E{n}={v}" for n, v in settings.items()),
        ]

    def start(self):
        """`process` becomes the server itself, so that it can be paused and timed."""
        super().start()
        self._launcher, [self.process] = self.process, psutil.Process(self.process.pid).children()

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            for each in psutil.Process(self.process.pid).children() if self.process else ():
                each.kill()
            super().stop()
        if self._launcher:
            self._launcher.wait()
