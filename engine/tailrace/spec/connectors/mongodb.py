"""MongoDB as a sink."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tailrace.spec import cel
from tailrace.spec.connectors.options import Declaration, Role, SinkOptions
from tailrace.spec.connectors.secured import SecuredServer
from tailrace.spec.fields import TimeZone, matching

URI = re.compile(
    r"(?P<scheme>mongodb(\+srv)?://)((?P<login>[^/]*)@)?(?P<hosts>[^/?@\s]+)"
    r"(/(?P<path>[^?@]*))?(\?(?P<query>.*))?"
)
_SECRET = "(?i)@|password=|token:"


def _uri(text: str) -> str:
    if re.search(_SECRET, text):
        raise ValueError("must not hold a user name, password or token. Use credentialsSecret.")
    if not URI.fullmatch(text):
        raise ValueError("must be mongodb://host:port or mongodb+srv://host, with any /?options.")
    return text


def tls_in(uri: str) -> bool | None:
    """What the URI says about TLS, if anything. An option such as `tlsCAFile` implies it."""
    if re.search("(?i)[?&;](tls|ssl)=false", uri):
        return False
    return True if re.search(r"(?i)[?&;](tls\w*|ssl)=", uri) else None


class MongoSink(SecuredServer, SinkOptions):
    variable_prefix = "MONGODB"
    takes_changes = True
    crd_fields = cel.CREDENTIALS | {"uri": {"maxLength": 2048}}
    crd_rules = [
        cel.rule(
            f"!self.uri.matches('{_SECRET}')",
            "must not hold a user name, password or token. Use credentialsSecret",
            "uri",
        )
    ]

    uri: Annotated[str, AfterValidator(_uri)]
    """MongoDB's connection string, without a login. `tailrace run` takes that from `MONGODB_USER`
    and `MONGODB_PASSWORD`."""
    database: Annotated[str, matching(r'[^\0/\\. "$]{1,63}', "must be the name of a database.")]
    """The database. It is created if it is missing."""
    collection: Annotated[str, matching(r"[^\0$]{1,255}", "must be the name of a collection.")]
    """The collection. It is created if it is missing."""
    key: list[str] = Field(default=[], max_length=32)
    """Columns that identify a document. By default `_id`, if the query gives that column. Without
    a key, each row is a new document."""
    operation: Literal["replace", "update", "insert"] = "replace"
    """What a row does to the document with its key. `update` keeps the document's other fields, and
    `insert` stops the query if another document has the `_id`."""
    upsert: bool = True
    """If false, a row whose key no document has is dropped."""
    ignore_duplicates: bool = False
    """With `insert`, drop a row that a unique index rejects."""
    omit_nulls: Literal["none", "fields", "all"] = "none"
    """Which nulls to leave out: none, those of columns and struct fields, or also those in arrays
    and maps."""
    convert_json: Literal["none", "objectOrArrayOnly", "any"] = "none"
    """Which strings to store as the value that they spell in Extended JSON."""
    clear_by: Literal["delete", "drop"] = "delete"
    """How complete mode empties the collection. `drop` also loses its indexes and options."""
    time_zone: TimeZone = "UTC"
    """The zone in which a `DATE` or `TIMESTAMP_NTZ` becomes an instant."""

    def host_names(self) -> list[str]:
        hosts = re.split("[/?]", self.uri.partition("://")[2])[0]
        return [re.sub(r":\d+$", "", host).strip("[]") for host in hosts.split(",")]

    @property
    def uses_tls(self) -> bool:
        said = tls_in(self.uri)
        return super().uses_tls if self.tls or said is None else said

    def target(self) -> str:
        return f"{self.database}.{self.collection}"

    def key_columns(self) -> list[str]:
        return self.key


CONNECTORS = [
    Declaration(
        name="mongodb",
        sink=Role(MongoSink, "Add, replace or update documents in MongoDB, exactly once."),
    )
]
