"""Azurite, Microsoft's emulator of Blob Storage, on loopback."""

import base64
import hmac
import os
import socket
import urllib.request
import uuid
from contextlib import suppress
from urllib.parse import urlencode

from tests.support.servers import CACHE, Server, run_tool


def install():
    if not (program := CACHE / "azurite/node_modules/.bin/azurite-blob").exists():
        quietly = ["--no-audit", "--no-fund", "--ignore-scripts"]
        run_tool("npm", "install", *quietly, "--prefix", str(CACHE / "azurite"), "azurite@3.37")
    return str(program)


class Azurite(Server):
    account, key = "lake", base64.b64encode(b"azurite-test-secret").decode()
    host = "lake.dfs.core.windows.net"

    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint = f"http://127.0.0.1:{self.port}/{self.account}"

    def command(self):
        private = ["--blobHost", "127.0.0.1", "--blobPort", str(self.port), "--disableTelemetry"]
        return [install(), *private, "--silent", "--inMemoryPersistence"]

    def environment(self):
        return os.environ | {"AZURITE_ACCOUNTS": f"{self.account}:{self.key}"}

    def ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    def sas(self, rights="rwdlac"):
        """A shared access signature for the account."""
        fields = {"sp": rights, "ss": "b", "srt": "sco", "st": "", "se": "2999-01-01T00:00:00Z"}
        fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
        signed = "\n".join([self.account, *fields.values(), ""]).encode()
        signature = base64.b64encode(hmac.digest(base64.b64decode(self.key), signed, "sha256"))
        return urlencode({name: v for name, v in fields.items() if v} | {"sig": signature})

    def new_container(self):
        """Its URL."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        url = f"{self.endpoint}/{name}?restype=container&{self.sas()}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(url, b"", method="PUT")).close()
        return f"abfss://{name}@{self.host}"
