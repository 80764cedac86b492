"""How to log in to Kafka, and whom to trust."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import Secret
from tailrace.spec.fields import Model, ObjectName, matching

HttpUrl = Annotated[
    str,
    matching(
        r"https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[A-Za-z0-9_.~/%-]*)?",
        "must be https://host:port, and a path if need be. A login goes in credentialsSecret.",
    ),
]
_OAUTH_KEYS = {
    "CLIENT_ID": "clientId",
    "CLIENT_SECRET": "clientSecret",
    "CLIENT_ASSERTION": "clientAssertion",
    "REFRESH_TOKEN": "refreshToken",
    "ACCESS_TOKEN": "accessToken",
    "OAUTH_USERNAME": "username",  # KAFKA_USERNAME may be set for another login.
    "OAUTH_PASSWORD": "password",
}
AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def login_secrets(secret: str | None, *, required: bool) -> dict[str, Secret]:
    return {key.upper(): Secret(secret, key, required) for key in ("username", "password")}


def certificate_secrets(authority: str | None, client: str | None) -> dict[str, Secret]:
    return {
        "CA_CERT": Secret(authority, "ca.crt"),
        "CLIENT_CERT": Secret(client, "tls.crt"),
        "CLIENT_KEY": Secret(client, "tls.key"),
    }


class KafkaOAuth(Model):
    crd_fields = {"tokenEndpoint": cel.PATH, "caSecret": cel.OBJECT_NAME}
    crd_rules = cel.url("tokenEndpoint")

    token_endpoint: HttpUrl | None = None
    """The identity provider's address for tokens."""
    scope: str | None = None
    """The scope to ask for."""
    audience: str | None = None
    """The audience to ask for."""
    assertion_file: str | None = None
    """A file with a JWT that stands in for the client's secret, such as a service account's
    token. It is read again for each request."""
    token_file: str | None = None
    """In place of `tokenEndpoint`: a file with the token itself, which something else renews."""
    extensions: dict[
        Annotated[str, matching(r"(?!auth$)[A-Za-z]+", "must be letters, and not auth.")],
        Annotated[str, matching(r"[ -~]+", "must be printable ASCII.")],
    ] = {}
    """Sent to the brokers with the token, such as `logicalCluster` and `identityPoolId`."""
    ca_secret: ObjectName | None = None
    """The Secret whose `ca.crt` signed the identity provider's certificate. `tailrace run` takes
    that text from `KAFKA_OAUTH_CA_CERT` instead."""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.token_endpoint and self.token_file:
            raise ValueError("takes tokenEndpoint or tokenFile, not both.")
        return self


class KafkaIam(Model):
    region: Annotated[str | None, matching(r"[a-z0-9-]{1,63}", "must be like eu-west-1.")] = None
    """The cluster's region. By default the one in the brokers' names, else `AWS_REGION`."""
    workload_identity: bool = False
    """Use the role of the pods' service account, by IRSA or EKS Pod Identity. `tailrace run` takes
    keys from the AWS variables and files instead."""
    profile: str | None = None
    """The profile in the AWS files whose keys to use."""
    role_arn: str | None = None
    """A role to assume before logging in."""
    role_session_name: str = "tailrace"
    """The name of that role's session."""
    external_id: str | None = None
    """The external id that the role asks for."""


class KafkaSasl(Model):
    crd_fields = cel.CREDENTIALS

    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"]
    """How to log in."""
    credentials_secret: ObjectName | None = None
    """The Secret with the keys `username` and `password`. For `OAUTHBEARER` they are `clientId` and
    `clientSecret`, and for `AWS_MSK_IAM`, `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.
    `tailrace run` takes variables instead, such as `KAFKA_USERNAME` and `KAFKA_CLIENT_ID`."""
    oauth: KafkaOAuth = KafkaOAuth()
    """Where `OAUTHBEARER` gets its tokens."""
    iam: KafkaIam = KafkaIam()
    """Options for `AWS_MSK_IAM`."""

    def secrets(self) -> dict[str, Secret]:
        secret = self.credentials_secret
        if self.mechanism == "AWS_MSK_IAM":
            return {key: Secret(secret, key, optional=key == AWS_KEYS[2]) for key in AWS_KEYS}
        if self.mechanism != "OAUTHBEARER":
            return login_secrets(secret, required=True)
        keys = {name: Secret(secret, key, optional=True) for name, key in _OAUTH_KEYS.items()}
        return keys | {"OAUTH_CA_CERT": Secret(self.oauth.ca_secret, "ca.crt")}

    @model_validator(mode="after")
    def _options_fit_mechanism(self) -> Self:
        for name, mechanism in {"oauth": "OAUTHBEARER", "iam": "AWS_MSK_IAM"}.items():
            if self.mechanism != mechanism and (own := getattr(self, name)) != type(own)():
                raise ValueError(f"has {name} options, so it needs mechanism: {mechanism}.")
        if self.iam.workload_identity and self.credentials_secret:
            raise ValueError("takes iam.workloadIdentity or credentialsSecret, not both.")
        return self


class JavaStore(Model):
    crd_fields = {"passwordSecret": cel.OBJECT_NAME}

    path: str
    """A JKS or PKCS12 file. On Kubernetes, mount its Secret with `spec.podTemplate`."""
    password_secret: ObjectName | None = None
    """The Secret with the store's password. `tailrace run` takes it from
    `KAFKA_TRUST_STORE_PASSWORD` or `KAFKA_KEY_STORE_PASSWORD` instead."""
    password_key: Annotated[str, matching(r"[\w.-]{1,253}", "is no key of a Secret.")] = "password"
    """The password's key in that Secret."""


class KafkaTls(Model):
    crd_fields = cel.CERTIFICATES

    enabled: bool = True
    """If false, traffic is not encrypted, and anyone on the network can read a token, or the
    password of mechanism `PLAIN`."""
    ca_secret: ObjectName | None = None
    """The Secret whose `ca.crt` signed the brokers' certificates. `tailrace run` takes that text
    from `KAFKA_CA_CERT` instead. By default, the system's authorities are trusted."""
    client_certificate_secret: ObjectName | None = None
    """The Secret with the client's `tls.crt` and `tls.key`. `tailrace run` takes their text from
    `KAFKA_CLIENT_CERT` and `KAFKA_CLIENT_KEY` instead."""
    trust_store: JavaStore | None = None
    """In place of `caSecret`: a store with the authorities to trust."""
    key_store: JavaStore | None = None
    """In place of `clientCertificateSecret`: a store with the client's key. If the key has a
    password of its own, that is the Secret's `keyPassword`, or `KAFKA_KEY_PASSWORD`."""
    verify_host_name: bool = True
    """If false, a broker's certificate may be for any name, so long as it is trusted."""

    def secrets(self) -> dict[str, Secret]:
        found = certificate_secrets(self.ca_secret, self.client_certificate_secret)
        for name, store in {"TRUST": self.trust_store, "KEY": self.key_store}.items():
            if store:
                found[f"{name}_STORE_PASSWORD"] = Secret(store.password_secret, store.password_key)
        if store := self.key_store:
            found["KEY_PASSWORD"] = Secret(store.password_secret, "keyPassword", optional=True)
        return found

    @model_validator(mode="after")
    def _each_from_one_place(self) -> Self:
        if self.trust_store and self.ca_secret:
            raise ValueError("takes trustStore or caSecret, not both.")
        if self.key_store and self.client_certificate_secret:
            raise ValueError("takes keyStore or clientCertificateSecret, not both.")
        return self
