"""One server in this process that plays a cloud: its metadata and login services, which hand out a
token, and a bucket with the parts of GCS's XML API that obstore uses."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote
from xml.sax.saxutils import escape

TOKEN = "token-of-the-stand-in"
_MODIFIED = {"xml": "2024-03-01T12:00:00.000Z", "header": "Fri, 01 Mar 2024 12:00:00 GMT"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        with self.server.lock:
            if path.endswith("/token"):
                self.server.logins.append(f"{self.path} {body.decode()}")
                token = {"access_token": TOKEN, "expires_in": 3600, "expires_on": "32000000000"}
                status, data, headers = 200, json.dumps(token).encode(), {}
            else:
                self.server.authorizations.add(self.headers["Authorization"])
                status, data, headers = self._of_bucket(unquote(path)[1:], parse_qs(query), body)
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def _of_bucket(self, path, query, body):
        objects, (bucket, _, key) = self.server.objects, path.partition("/")
        if bucket != "lake":
            return 404, b"<Error><Code>NoSuchBucket</Code></Error>", {}
        if not key:
            return 200, _listing(objects, query), {}
        source = unquote(self.headers.get("x-goog-copy-source", "")).partition("/")[2]
        if self.command == "PUT" and not source:
            if key in objects and self.headers["x-goog-if-generation-match"] == "0":
                return 412, b"", {}
            objects[key] = body
            return 200, b"", {"ETag": _tag(body)}
        if (data := objects.get(source or key)) is None:
            return 404, b"<Error><Code>NoSuchKey</Code></Error>", {}
        if source:
            objects[key] = data
            return 200, b"", {}
        if self.command == "DELETE":
            del objects[key]
            return 200, b"", {}
        return _content(data, self.headers["Range"])


def _tag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def _content(data, wanted):
    headers = {"ETag": _tag(data), "Last-Modified": _MODIFIED["header"]}
    if not wanted:
        return 200, data, headers
    first, last = re.fullmatch(r"bytes=(\d*)-(\d*)", wanted).groups()
    start = int(first) if first else max(0, len(data) - int(last))
    end = min(int(last) + 1, len(data)) if first and last else len(data)
    if start >= len(data):
        return 416, b"<Error><Code>InvalidRange</Code></Error>", {}
    return 206, data[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}


def _listing(objects, query):
    prefix, after = (query.get(name, [""])[0] for name in ("prefix", "start-after"))
    found = "".join(
        f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size><ETag>{_tag(data)}</ETag>"
        f"<LastModified>{_MODIFIED['xml']}</LastModified></Contents>"
        for key, data in sorted(objects.items())
        if key.startswith(prefix) and key > after
    )
    return f"<ListBucketResult>{found}</ListBucketResult>".encode()


@contextmanager
def cloud_stand_in():
    """Its `logins` are the requests for a token, and `authorizations` what the bucket was shown."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.lock, server.objects = threading.Lock(), {}
        server.logins, server.authorizations = [], set()
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
