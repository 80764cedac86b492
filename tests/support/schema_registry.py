"""A stand-in for a schema registry, with the part of Confluent's API that Tailrace uses."""

import base64
import json
import ssl
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class StandIn:
    password = "registry-test-secret"

    def __init__(self):
        self.contexts, self.subjects = defaultdict(list), {}
        self.forced_status, self.frozen = None, set()

    def add(self, subject, schema, **fields):
        """Returns what a message of this schema begins with."""
        (schemas := self.context_of(subject)).append({"schema": json.dumps(schema), **fields})
        self.subjects.setdefault(subject, []).append(len(schemas))
        return len(schemas).to_bytes(5)

    def context_of(self, subject):
        """Its schemas, which each context numbers from 1."""
        return self.contexts[subject.split(":")[1] if subject.startswith(":") else "."]

    def answer(self, url, body):
        parts = urlsplit(url)
        match [unquote(part) for part in parts.path.split("/")[1:]], body:
            case ["schemas", "types"], None:
                return 200, ["AVRO"]
            case ["schemas", "ids", number], None:
                schemas = self.context_of(parse_qs(parts.query).get("subject", [""])[0])
                known = 0 < int(number) <= len(schemas)
                return (200, schemas[int(number) - 1]) if known else _error(40403)
            case ["subjects", subject, "versions"], {"schema": text}:
                if subject in self.frozen:
                    return _error(409, "incompatible with an earlier schema")
                return 200, {"id": int.from_bytes(self.add(subject, json.loads(text)))}
            case ["subjects", subject, *_], _ if subject not in self.subjects:
                return _error(40401)
            case ["subjects", subject], {"schema": text}:
                schemas = self.context_of(subject)
                same = [n for n in self.subjects[subject] if schemas[n - 1]["schema"] == text]
                return (200, {"id": same[0]}) if same else _error(40403)
            case ["subjects", subject, "versions", version], None:
                version = len(self.subjects[subject]) if version == "latest" else int(version)
                number = self.subjects[subject][version - 1]
                found = {"subject": subject, "id": number, "version": version}
                return 200, found | self.context_of(subject)[number - 1]
        return _error(404)


def _error(code, message="not found"):
    return int(str(code)[:3]), {"error_code": code, "message": message}


@contextmanager
def serving(certificates):
    """Over TLS. It asks for a login and for the certificate in the folder."""
    registry = StandIn()
    files = {"CA_CERT": "tls.crt", "CLIENT_CERT": "tls.crt", "CLIENT_KEY": "tls.key"}
    secrets = {name: (certificates / file).read_text() for name, file in files.items()}
    secrets |= {"USERNAME": "tailrace", "PASSWORD": registry.password}
    registry.variables = {f"KAFKA_REGISTRY_{name}": value for name, value in secrets.items()}
    login = f"Basic {base64.b64encode(f'tailrace:{registry.password}'.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
            refusal = registry.forced_status or (self.headers["Authorization"] != login and 401)
            status, answer = _error(refusal) if refusal else registry.answer(self.path, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(data := json.dumps(answer).encode())))
            self.end_headers()
            self.wfile.write(data)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "tls.crt")
    tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        registry.url = f"https://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield registry
        finally:
            server.shutdown()
