"""A broker that takes OAUTHBEARER tokens and creates topics, and an identity provider for it."""

import base64
import json
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.servers import Broker, free_port, new_cluster_id, write_certificate

_OAUTH = "org.apache.kafka.common.security.oauthbearer"
CLIENT, SECRET = "shop", "planted+client/secret="


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class IdentityProvider:
    def __init__(self):
        self._key = rsa.generate_private_key(65537, 2048)
        self.reset()

    def reset(self):
        self.life_s, self.is_down, self.audience = 3600, False, "kafka"
        self.forms, self.tokens = [], []

    def public_keys(self):
        modulus = _encoded(self._key.public_key().public_numbers().n.to_bytes(256))
        return {"keys": [{"kty": "RSA", "kid": "one", "alg": "RS256", "n": modulus, "e": "AQAB"}]}

    def token(self):
        now = int(time.time())
        claims = {"sub": CLIENT, "aud": self.audience, "iat": now, "exp": now + self.life_s}
        parts = ({"alg": "RS256", "kid": "one"}, claims | {"jti": str(len(self.tokens))})
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        self.tokens.append(f"{signed}.{_encoded(signature)}")
        return self.tokens[-1]

    def answer(self, login, form):
        self.forms.append(form)
        if self.is_down:
            return 503, {}
        given = base64.b64decode(login.removeprefix("Basic ")).decode()
        proofs = (form.get(name) for name in ("client_assertion", "refresh_token", "password"))
        if given == f"{CLIENT}:{SECRET}" or SECRET in proofs:
            return 200, {"access_token": self.token(), "token_type": "Bearer"}
        return 401, {"error": "invalid_client", "error_description": f"{given} is not known"}

    @contextmanager
    def serving(self, certificates):
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())
                status, answer = provider.answer(self.headers["Authorization"] or "", dict(form))
                self.send_response(status)
                self.send_header("Content-Length", str(len(data := json.dumps(answer).encode())))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            self.url = f"https://127.0.0.1:{server.server_port}/oauth2/token"
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()


class OAuthKafka(Broker):
    """Kafka's own validator checks each token, and a session ends when its token does."""

    replicas = 1

    def __init__(self, folder, more_settings=None):
        super().__init__(folder, heap="384m")
        self.provider, self.secure_address = IdentityProvider(), f"127.0.0.1:{free_port()}"
        write_certificate(self.folder, "127.0.0.1")
        self.certificate = (self.folder / "tls.crt").read_text()
        (self.folder / "both.pem").write_text(
            (self.folder / "tls.key").read_text() + self.certificate
        )
        (keys := self.folder / "jwks.json").write_text(json.dumps(self.provider.public_keys()))
        self._java.insert(1, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{keys}")
        listeners = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        own = "listener.name.sasl_ssl.oauthbearer"
        settings = {
            "listeners": f"{listeners},CONTROLLER://{self.controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
            "SASL_SSL:SASL_SSL",
            "auto.create.topics.enable": "true",
            "num.partitions": 3,
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "sasl.oauthbearer.jwks.endpoint.url": f"file:{keys}",
            "sasl.oauthbearer.expected.audience": "kafka",
            "sasl.oauthbearer.clock.skew.seconds": 0,
            f"{own}.sasl.jaas.config": f"{_OAUTH}.OAuthBearerLoginModule required;",
            f"{own}.sasl.server.callback.handler.class": (
                f"{_OAUTH}.OAuthBearerValidatorCallbackHandler"
            ),
            f"{own}.connections.max.reauth.ms": 3_600_000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "both.pem",
        }
        self.format(new_cluster_id(), [self], settings | (more_settings or {}))

    @contextmanager
    def running(self):
        with self.provider.serving(self.folder), super().running():
            yield self
