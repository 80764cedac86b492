"""A JDBC URL and its driver's properties, as the fields of a connection."""

import re
import ssl
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tailrace.connectors.kafka.login import key_stores
from tailrace.errors import QueryError, excerpt
from tailrace.spark.connect.formats import Fields, FormatContext
from tailrace.spark.connect.options import Options, warn_once

_FORM = "jdbc:postgresql://host:port/database, with any properties as ?name=value&name=value"
_CONNECTORS = {"postgresql": "postgres", "mysql": "mysql", "mariadb": "mysql"}
_MODES = {
    "postgres": {
        mode: mode for mode in ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
    },
    "mysql": {
        "disabled": "disable",
        "preferred": "prefer",
        "required": "require",
        "verify_ca": "verify-ca",
        "verify_identity": "verify-full",
        # Of MariaDB's driver.
        "disable": "disable",
        "trust": "require",
        "verify-ca": "verify-ca",
        "verify-full": "verify-full",
    },
}
# These only tune a driver.
_TUNING = """ApplicationName connectTimeout socketTimeout loginTimeout tcpKeepAlive stringtype
    reWriteBatchedInserts prepareThreshold defaultRowFetchSize loggerLevel binaryTransfer
    rewriteBatchedStatements useUnicode characterEncoding autoReconnect failOverReadOnly
    maxReconnects allowPublicKeyRetrieval useCursorFetch defaultFetchSize useServerPrepStmts
    cachePrepStmts prepStmtCacheSize prepStmtCacheSqlLimit useCompression allowMultiQueries
    useLegacyDatetimeCode useJDBCCompliantTimezoneShift permitMysqlScheme enabledTLSProtocols
    tlsVersions createDatabaseIfNotExist trustCertificateKeyStoreType
    clientCertificateKeyStoreType""".split()  # noqa: SIM905
_SETTING = r"""\s*(?:@@)?([\w.]+)\s*=\s*('[^']*'|"[^"]*"|[^,;'"()]*)\s*(?:[,;]|$)"""


def connection_of(use: FormatContext) -> tuple[str, Fields]:
    """The connector's name and fields. No error quotes the URL, which may hold a password."""
    try:
        url = urlsplit(use.options.need("url").strip().removeprefix("jdbc:"), allow_fragments=False)
        if url.scheme not in _CONNECTORS or re.search("[;&=:@]", url.path):
            raise QueryError(f"only PostgreSQL, MySQL and MariaDB are supported, as in {_FORM}.")
        if "," in url.netloc.rpartition("@")[2]:
            raise QueryError("a url with several hosts is not supported. Give the primary's.")
        fields: Fields = {"host": url.hostname or "localhost", "port": url.port}
    except ValueError:
        raise QueryError(f"the url must be like {_FORM}.") from None
    name, in_url = _CONNECTORS[url.scheme], dict(parse_qsl(url.query))
    login = {"user": url.username, "password": url.password}
    in_url = {key: unquote(value) for key, value in login.items() if value} | in_url
    given = _Properties(Options("jdbc", in_url), use.options, name == "postgres")
    use.secrets |= {key.upper(): value for key in login if (value := given.take(key))}
    given.each(lambda options: options.take(*_TUNING))
    given.each(lambda options: options.refuse("socketFactory", "keytab", "principal"))
    fields["database"] = unquote(url.path.lstrip("/")) or None
    own = _postgres if name == "postgres" else _mysql
    fields |= own(given, use)
    # An unknown name is not shown. It may be the rest of a password that contains an &.
    if given.in_url.take_all():
        warn_once(use.session.warned, "the url has a property that is unknown. It is ignored.")
    return name, {key: value for key, value in fields.items() if value is not None}


class _Properties:
    """A driver takes its properties from the URL and from the options."""

    def __init__(self, in_url: Options, options: Options, url_wins: bool) -> None:
        self.in_url = in_url
        self._sources = (in_url, options) if url_wins else (options, in_url)

    def take(self, *names: str) -> str | None:
        return next(filter(None, [options.take(*names) for options in self._sources]), None)

    def flag(self, name: str) -> bool | None:
        return None if (text := self.take(name)) is None else text.lower() in ("true", "yes", "1")

    def each(self, check: Callable[[Options], object]) -> None:
        for options in self._sources:
            check(options)


def _postgres(given: _Properties, use: FormatContext) -> Fields:
    given.each(lambda o: o.refuse("authenticationPluginClassName", "sslhostnameverifier"))
    given.each(lambda o: o.only(readOnly="false", gssEncMode=("disable", "allow", "prefer")))
    given.each(lambda o: o.only(targetServerType=("any", "primary", "master", "preferPrimary")))
    given.each(lambda o: o.only(channelBinding=("disable", "prefer")))
    by_flag = {True: "verify-full", False: "prefer", None: None}[given.flag("ssl")]
    mode = _mode("postgres", given) or by_flag
    factory = (given.take("sslfactory") or "LibPQFactory").rpartition(".")[2]
    if factory not in ("LibPQFactory", "DefaultJavaSSLFactory", "NonValidatingFactory"):
        raise QueryError("that sslfactory is not supported. Use sslmode and sslrootcert.")
    if factory == "NonValidatingFactory" and (mode or "verify").startswith("verify"):
        mode = "require"
    authority, certificate, key = map(given.take, ("sslrootcert", "sslcert", "sslkey"))
    password = given.take("sslpassword")
    if authority and (mode or "verify").startswith("verify"):
        use.secrets["CA_CERT"] = _pem(use, "sslrootcert", authority, "CERTIFICATE")
    if key and key.endswith((".p12", ".pfx")):
        use.secrets |= key_stores.identity_in(_path(use, key), password, None)
    elif key and certificate:
        text = _pem(use, "sslkey", key, "ENCRYPTED PRIVATE KEY" if password else "PRIVATE KEY")
        use.secrets["CLIENT_KEY"] = key_stores.from_pem(text, password).key or ""
        use.secrets["CLIENT_CERT"] = _pem(use, "sslcert", certificate, "CERTIFICATE")
    switches = (given.take("options") or "").strip()
    switch = r"(?:-c\s*|--)([\w.]+)=((?:\\.|[^\s\\])*)\s*"
    if not re.fullmatch(f"({switch})*", switches):
        raise QueryError("the property options takes only settings, as -c name=value.")
    settings = {key: re.sub(r"\\(.)", r"\1", text) for key, text in re.findall(switch, switches)}
    if schemas := given.take("currentSchema"):
        settings["search_path"] = schemas
    return {"tls": _tls(mode), "settings": settings}


def _mysql(given: _Properties, use: FormatContext) -> Fields:
    for name in ("yearIsDateType", "jdbcCompliantTruncation", "sendFractionalSeconds"):
        given.each(lambda options, name=name: options.only(**{name: "true"}))  # type: ignore[misc]
    given.each(lambda o: o.only(preserveInstants="true", forceConnectionTimeZoneToSession="false"))
    given.each(lambda o: o.refuse("connectionCollation", "authenticationPlugins"))
    uses, requires, verifies = map(given.flag, ("useSSL", "requireSSL", "verifyServerCertificate"))
    older = "verify-ca" if verifies else "require" if requires else "prefer" if uses else None
    mode = _mode("mysql", given) or ("disable" if uses is False else older)
    if given.flag("trustServerCertificate") and mode != "disable":
        mode = "require"
    if authority := given.take("serverSslCert"):
        is_text = authority.startswith("-----")
        pem = authority if is_text else _pem(use, "serverSslCert", authority, "CERTIFICATE")
        use.secrets["CA_CERT"] = pem
    store, password = (given.take(f"trustCertificateKeyStore{p}") for p in ("Url", "Password"))
    if store:
        use.secrets["CA_CERT"] = key_stores.authorities_in(_path(use, store), password)
    store, password = (given.take(f"clientCertificateKeyStore{p}") for p in ("Url", "Password"))
    if store:
        use.secrets |= key_stores.identity_in(_path(use, store), password, None)
    variables = given.take("sessionVariables") or ""
    if not re.fullmatch(f"(?:{_SETTING})*+", variables):
        raise QueryError("sessionVariables takes only constants, as name=value,name='value'.")
    settings = {name: text.strip("'\" ") for name, text in re.findall(_SETTING, variables)}
    zone = given.take("connectionTimeZone", "serverTimezone")
    if zone == "SERVER":
        raise QueryError("connectionTimeZone=SERVER is not supported. Name the server's zone.")
    zero_dates = (given.take("zeroDateTimeBehavior") or "exception").replace("_", "").lower()
    if zero_dates not in ("exception", "converttonull"):
        raise QueryError("zeroDateTimeBehavior must be EXCEPTION or CONVERT_TO_NULL.")
    return {
        "tls": _tls(mode),
        "settings": settings,
        "timeZone": None if zone == "LOCAL" else zone,
        "tinyintAsBoolean": given.flag("tinyInt1isBit"),
        "zeroDatesAsNull": zero_dates == "converttonull",
    }


def _mode(connector: str, given: _Properties) -> str | None:
    text, modes = given.take("sslmode"), _MODES[connector]
    if text and text.lower() not in modes:
        raise QueryError(f"sslmode is {excerpt(text)}. Choose from: {', '.join(modes)}.")
    return modes[text.lower()] if text else None


def _tls(mode: str | None) -> Fields | None:
    return {"enabled": False} if mode == "disable" else {"mode": mode} if mode else None


def _path(use: FormatContext, name: str) -> Path:
    return use.session.host.folder / re.sub("^file:(//)?", "", name)


def _pem(use: FormatContext, option: str, name: str, label: str) -> str:
    """The file may be PEM or DER."""
    try:
        data = _path(use, name).read_bytes()
    except OSError as error:
        raise QueryError(f"cannot read the {option} {excerpt(name)}: {error.strerror}.") from None
    if b"-----BEGIN " in data:
        return data.decode("ascii", "ignore")
    return ssl.DER_cert_to_PEM_cert(data).replace(" CERTIFICATE-", f" {label}-")
