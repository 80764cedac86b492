"""Elasticsearch and OpenSearch as sinks."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from tailrace.spec import cel
from tailrace.spec.connectors.options import Declaration, Role, Secret, SinkOptions
from tailrace.spec.connectors.secured import SecuredServer
from tailrace.spec.fields import ObjectName, TimeZone, matching

PLACEHOLDER = re.compile(r"\{([^{}|]+)(?:\|([^{}]+))?\}")
NOT_AN_INDEX = r'^[-_+]|^\.{0,2}$|[A-Z\\/*?"<>| ,#:{}\x00-\x1f]'
INDEX_RULE = (
    'lower case, without \\ / * ? " < > | , # : or a space, and must not start with -, _ or +'
)
_HOST = r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?"
_HOSTS_ADVICE = "must be like host:9200, with no http:// and no login"
_NEEDS_KEY = "needs a key in outputMode update, to know which document to replace"


def _index(name: str) -> str:
    if re.search(NOT_AN_INDEX, PLACEHOLDER.sub("x", name)):
        raise ValueError(f"must be in {INDEX_RULE}.")
    return name


def _host(text: str) -> str:
    if not re.fullmatch(_HOST, text):
        raise ValueError(f"{_HOSTS_ADVICE}.")
    urlsplit(f"//{text}").port  # noqa: B018 (It raises if the port is out of range.)
    return text


class SearchSink(SecuredServer, SinkOptions):
    takes_changes = True
    crd_fields = cel.CREDENTIALS | {"hosts": {"items": {"type": "string", "maxLength": 260}}}
    crd_rules = [
        cel.rule(f"self.hosts.all(h, h.matches(r'^{_HOST}$'))", _HOSTS_ADVICE, "hosts"),
        cel.rule(
            "self.operation == 'create' || self.operation == 'index' || has(self.key)",
            "this operation needs a key",
        ),
    ]

    hosts: list[Annotated[str, AfterValidator(_host)]] = Field(min_length=1, max_length=32)
    """Nodes or a load balancer, as `host:port`. The port is 9200 by default."""
    path_prefix: Annotated[str, matching(r"(/[\w.~-]+)*", "must be like /search.")] = ""
    """The path at which a proxy serves the cluster."""
    verify_certificate: bool = True
    """If false, TLS takes any certificate, so another server could pose as this one."""
    index: Annotated[str, Field(max_length=255), AfterValidator(_index)]
    """An index, alias or data stream. `{column}` stands for a row's value, and
    `{column|yyyy.MM.dd}` for a time in that pattern."""
    create_index: bool = True
    """If false, a missing index is refused at the start."""
    key: list[str] = Field(default=[], max_length=32)
    """The columns that make a document's `_id`. Without them, each row gets an id of its own."""
    operation: Literal["index", "create", "upsert", "update", "delete"] = "index"
    """What a row does to the document with its key: replace it, keep it if it exists, set its
    fields, set them only if it exists, or remove it."""
    routing: str | None = None
    """The column that chooses the shard."""
    version: str | None = None
    """A column of whole numbers. A row replaces a document only if this is no lower."""
    pipeline: str | None = None
    """An ingest pipeline."""
    exclude: list[str] = Field(default=[], max_length=1024)
    """Columns to leave out of the document."""
    document: str | None = None
    """A STRING column that holds the whole document as JSON."""
    write_nulls: bool = False
    """Write null fields, and do not leave them out."""
    times: Literal["iso", "epochMillis"] = "iso"
    """How dates and timestamps are written. A new index detects only `iso` as dates."""
    time_zone: TimeZone = "UTC"
    """The zone of times in documents and in the names of indices."""
    refresh: bool = False
    """Make each batch searchable at once, and not at the index's next refresh."""
    on_rejected: Literal["fail", "skip"] = "fail"
    """Whether a document that the index rejects, as for its mapping, stops the query, or is left
    out with a warning."""

    def addresses(self) -> list[tuple[str, int]]:
        urls = (urlsplit(f"//{host}") for host in self.hosts)
        return [(url.hostname or "", url.port or 9200) for url in urls]

    def host_names(self) -> list[str]:
        return [host for host, _ in self.addresses()]

    def target(self) -> str:
        return self.index

    def key_columns(self) -> list[str]:
        return self.key

    def check_mode(self, output_mode: str) -> None:
        if output_mode == "update" and not self.key:
            raise ValueError(
                f"the index {self.index} {_NEEDS_KEY}. Name the query's groups in key."
            )
        if output_mode == "changes" and (self.operation != "index" or self.version):
            raise ValueError("outputMode changes takes only the operation index, and no version.")
        is_spread = PLACEHOLDER.search(self.index)
        if output_mode == "complete" and (
            is_spread or self.version or self.operation in ("update", "delete")
        ):
            raise ValueError(
                "replacing all of an index goes with no {column} in its name, no version, and "
                "neither of the operations update and delete."
            )

    @model_validator(mode="after")
    def _operation_fits(self) -> Self:
        if not self.key and self.operation not in ("index", "create"):
            raise ValueError(f"the operation {self.operation} needs a key.")
        if self.version and not (self.key and self.operation in ("index", "delete")):
            raise ValueError("version needs a key, and the operation index or delete.")
        return self


class ElasticsearchSink(SearchSink):
    variable_prefix = "ELASTICSEARCH"
    crd_fields = SearchSink.crd_fields | {"apiKeySecret": cel.OBJECT_NAME}

    api_key_secret: ObjectName | None = None
    """The Secret whose `apiKey` is an encoded API key, in place of `credentialsSecret`."""

    def secrets(self) -> dict[str, Secret]:
        return super().secrets() | {"API_KEY": Secret(self.api_key_secret, "apiKey")}


class OpensearchSink(SearchSink):
    variable_prefix = "OPENSEARCH"


def _declaration(product: str, options: type[SearchSink]) -> Declaration:
    name = product.lower()
    needs_key = cel.of_every_sink(
        f"!has({{0}}.{name}) || has({{0}}.{name}.key)",
        unless="self.outputMode.lowerAscii() != 'update'",
        message=f"{name} {_NEEDS_KEY}",
    )
    sink = Role[SinkOptions](options, f"Add, replace or delete documents in {product}.")
    return Declaration(name=name, sink=sink, spec_rules=[needs_key])


CONNECTORS = [
    _declaration("Elasticsearch", ElasticsearchSink),
    _declaration("OpenSearch", OpensearchSink),
]
