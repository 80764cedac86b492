"""The Java client's settings for SASL and TLS, and its login modules' options."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote_plus, unquote, urlsplit

from tailrace.connectors.kafka.login.key_stores import authorities_in, from_pem, identity_in
from tailrace.errors import QueryError, excerpt
from tailrace.spark.connect.formats import Fields, FormatContext
from tailrace.spark.connect.options import Options
from tailrace.storage.credentials import AwsEnvironment

_JAAS_OPTION = re.compile(r"""([\w.$-]+)\s*=\s*(?:(["'])((?:\\.|[^\\])*?)\2|([^\s;"']+))""", re.S)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_OIDC_HANDLERS = re.compile(
    r"(\w+\.)?(org\.apache\.kafka\.[\w.]+\.OAuthBearerLoginCallbackHandler"
    r"|io\.strimzi\.[\w.]+\.JaasClientOauthLoginCallbackHandler)"
)
_IAM_HANDLERS = re.compile(r"(\w+\.)?software\.amazon\.msk\.auth\.iam\.IAM\w+CallbackHandler")
_STRIMZI_SECRETS = {
    "CLIENT_ID": "client.id",
    "CLIENT_SECRET": "client.secret",
    "CLIENT_ASSERTION": "client.assertion",
    "ACCESS_TOKEN": "access.token",
    "REFRESH_TOKEN": "refresh.token",
    "OAUTH_USERNAME": "password.grant.username",
    "OAUTH_PASSWORD": "password.grant.password",
}
_ROLE_KEYS = {
    "AWS_ACCESS_KEY_ID": "awsRoleAccessKeyId",
    "AWS_SECRET_ACCESS_KEY": "awsRoleSecretAccessKey",
    "AWS_SESSION_TOKEN": "awsRoleSessionToken",
}


def security_fields(use: FormatContext) -> Fields:
    protocol = (use.options.take("kafka.security.protocol") or "PLAINTEXT").upper()
    if protocol not in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"):
        raise QueryError(f"kafka.security.protocol cannot be {excerpt(protocol)}.")
    # Java passes over the settings that the protocol has no use for.
    ssl = Options("kafka", use.options.take_prefixed("kafka.ssl."))
    sasl = Options("kafka", use.options.take_prefixed("kafka.sasl."))
    fields: Fields = {"tls": _tls(use, ssl) if protocol.endswith("SSL") else {"enabled": False}}
    return fields | ({"sasl": _sasl(use, sasl)} if protocol.startswith("SASL") else {})


def _tls(use: FormatContext, ssl: Options) -> Fields:
    _keep(use, CA_CERT=_authorities(use, ssl))
    passwords = ssl.take("keystore.password"), ssl.take("key.password")
    if location := ssl.take("keystore.location"):
        use.secrets |= identity_in(_path(use, location), *passwords)
    if key := ssl.take("keystore.key"):
        store = from_pem(f"{key}\n{ssl.take('keystore.certificate.chain')}", passwords[1])
        if not (store.key and store.chain):
            raise QueryError(
                "kafka.ssl.keystore.key and kafka.ssl.keystore.certificate.chain must be PEM text."
            )
        _keep(use, CLIENT_KEY=store.key, CLIENT_CERT="".join(store.chain))
    algorithm = ssl.take("endpoint.identification.algorithm")
    ssl.take("keystore.type", "protocol", "enabled.protocols", "client.auth")
    ssl.take("keymanager.algorithm", "trustmanager.algorithm", "secure.random.implementation")
    if name := next(iter(ssl.take_all()), None):
        raise QueryError(f"the option kafka.ssl.{name} is not honoured. Remove it.")
    return {"verifyHostName": algorithm is None or bool(algorithm.strip())}


def _authorities(use: FormatContext, ssl: Options) -> str | None:
    password, _ = ssl.take("truststore.password"), ssl.take("truststore.type")
    if location := ssl.take("truststore.location"):
        return authorities_in(_path(use, location), password)
    text = ssl.take("truststore.certificates")
    return text and ("".join(from_pem(text, wants_key=False).trusted) or text)


def _sasl(use: FormatContext, sasl: Options) -> Fields:
    mechanism = (sasl.take("mechanism") or "GSSAPI").upper()
    if mechanism == "GSSAPI":
        raise QueryError(
            "Kerberos, which is the default of kafka.sasl.mechanism, is not supported. Set that "
            "to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM."
        )
    written = _jaas_options(sasl.take("jaas.config") or "")
    jaas = Options("kafka.sasl.jaas.config", written)
    kinds = ("login", "client")
    handlers = [name for kind in kinds if (name := sasl.take(f"{kind}.callback.handler.class"))]
    for name in (each.strip() for each in handlers):
        if not (_OIDC_HANDLERS.fullmatch(name) or _IAM_HANDLERS.fullmatch(name)):
            raise QueryError(
                f"the callback handler {excerpt(name)} is Java code, and cannot be run. Kafka's "
                "own OAuthBearerLoginCallbackHandler, Strimzi's and MSK's are supported."
            )
    if mechanism == "AWS_MSK_IAM" or any(map(_IAM_HANDLERS.search, handlers)):
        fields = {"mechanism": "AWS_MSK_IAM", "iam": _iam(use, jaas)}
    elif mechanism == "OAUTHBEARER":
        is_strimzi = any("strimzi" in name for name in handlers)
        oauth = _strimzi(use, jaas) if is_strimzi else _oidc(use, sasl, jaas)
        extensions = _after("oauth.sasl.extension." if is_strimzi else "extension_", written)
        fields = {"mechanism": mechanism, "oauth": oauth | {"extensions": extensions}}
    else:
        jaas.only(tokenauth="false")
        _keep(use, USERNAME=jaas.take("username"), PASSWORD=jaas.take("password"))
        fields = {"mechanism": mechanism}
    sasl.refuse("login.class")
    return fields


def _oidc(use: FormatContext, sasl: Options, jaas: Options) -> Fields:
    """Apache Kafka's own handler, as for Confluent Cloud and Event Hubs."""
    given = Options("kafka", sasl.take_prefixed("oauthbearer."))
    if not (url := given.take("token.endpoint.url")):
        raise QueryError("OAUTHBEARER needs the option kafka.sasl.oauthbearer.token.endpoint.url.")
    given.only(**{"grant.type": "client_credentials"})
    if name := next(iter(given.take_prefixed("assertion.")), None):
        raise QueryError(f"the option kafka.sasl.oauthbearer.assertion.{name} is not honoured.")
    retriever = given.take("jwt.retriever.class") or "DefaultJwtRetriever"
    if not re.search(r"\b(Default|ClientCredentials|File)JwtRetriever$", retriever):
        raise QueryError(f"the retriever of tokens {excerpt(retriever)} is not supported.")
    written = quote_plus if given.flag("header.urlencode") else str
    client = given.take("client.credentials.client.id") or jaas.take("clientId")
    secret = given.take("client.credentials.client.secret") or jaas.take("clientSecret")
    _keep(use, CLIENT_ID=client and written(client), CLIENT_SECRET=secret and written(secret))
    _keep(use, OAUTH_CA_CERT=_authorities(use, Options("kafka", jaas.take_prefixed("ssl."))))
    if url.startswith("file:"):
        return {"tokenFile": unquote(urlsplit(url).path)}
    return {"tokenEndpoint": url, "scope": given.take("scope") or jaas.take("scope")}


def _strimzi(use: FormatContext, jaas: Options) -> Fields:
    """It takes each option from a variable too, such as OAUTH_CLIENT_ID."""
    variables = {n[6:].replace("_", "."): v for n, v in os.environ.items() if n[:6] == "OAUTH_"}
    given = Options("kafka", variables | jaas.take_prefixed("oauth."))
    _keep(use, **{setting: given.take(name) for setting, name in _STRIMZI_SECRETS.items()})
    _keep(use, OAUTH_CA_CERT=_authorities(use, Options("kafka", given.take_prefixed("ssl."))))
    given.only(**{"client.credentials.grant.type": "client_credentials"})
    given.refuse("refresh.token.location")
    fields = given.same(
        "scope",
        "audience",
        tokenEndpoint="token.endpoint.uri",
        tokenFile="access.token.location",
        assertionFile="client.assertion.location",
    )
    if "tokenFile" in fields or "ACCESS_TOKEN" in use.secrets:
        fields.pop("tokenEndpoint", None)
    for name in fields.keys() & {"tokenFile", "assertionFile"}:
        fields[name] = str(_path(use, fields[name]))
    return fields


def _iam(use: FormatContext, jaas: Options) -> Fields:
    _keep(use, **{setting: jaas.take(name) for setting, name in _ROLE_KEYS.items()})
    fields = jaas.same(
        profile="awsProfileName",
        roleArn="awsRoleArn",
        roleSessionName="awsRoleSessionName",
        externalId="awsRoleExternalId",
    )
    # Java's default chain takes a service account's role, if it finds no keys in the variables.
    if not (fields.get("profile") or {*use.secrets, *os.environ} & {"AWS_ACCESS_KEY_ID"}):
        with suppress(QueryError):
            fields["workloadIdentity"] = bool(AwsEnvironment().workload_identity("kafka"))
    return fields


def _jaas_options(line: str) -> dict[str, str]:
    def unescaped(text: str) -> str:
        return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), text, flags=re.S)

    found = _JAAS_OPTION.findall(line)
    return {name: bare or unescaped(quoted) for name, _, quoted, bare in found}


def _after(prefix: str, given: Mapping[str, str]) -> dict[str, str]:
    """The names keep their letter case."""
    return {name[len(prefix) :]: value for name, value in given.items() if name.startswith(prefix)}


def _keep(use: FormatContext, **secrets: str | None) -> None:
    use.secrets |= {name: value for name, value in secrets.items() if value}


def _path(use: FormatContext, location: str) -> Path:
    return Path(use.session.host.folder, location.removeprefix("file:"))
