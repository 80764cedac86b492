"""What can be known of an index before a query starts. A user who may only write is not allowed
these questions, and then the first batch tells."""

from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from tailrace.connectors.keyed.sink import keyed_connector
from tailrace.connectors.protocols.sinks import Destination, SinkConnector
from tailrace.connectors.search.cluster import Cluster, Product, place_of
from tailrace.connectors.search.documents import Documents
from tailrace.connectors.search.store import SearchStore
from tailrace.datatypes import Field
from tailrace.errors import Refused
from tailrace.spec.connectors.search import PLACEHOLDER, SearchSink

_FORBIDDEN, _MISSING = 403, 404
_SCALARS = (
    *("text", "keyword", "long", "integer", "short", "byte", "double", "float"),
    *("boolean", "date", "ip"),
)


def search_connector(product: Product) -> SinkConnector:
    keyed = keyed_connector(partial(SearchStore, product), partial(_check, product))
    return replace(keyed, has_rows=partial(_has_rows, product))


def _has_rows(product: Product, destination: Destination) -> bool:
    name = PLACEHOLDER.sub("*", destination.spec.options_as(SearchSink).index)
    path = f"/{quote(name)}/_count?terminate_after=1"
    found = Cluster(product, destination).call("GET", path, allowed=[_MISSING])
    return bool(found and found["count"])


def _check(product: Product, destination: Destination) -> None:
    options = destination.spec.options_as(SearchSink)
    place = place_of(product, options)
    documents, cluster = Documents(destination, place), Cluster(product, destination)
    # With no rows, only a part of the name is known. The question still tries the login.
    path = f"/{quote(PLACEHOLDER.sub('0', options.index))}/_mapping"
    indices = cluster.call("GET", path, allowed=[_FORBIDDEN, _MISSING])
    pipeline = options.pipeline
    if pipeline and cluster.status_of(f"/_ingest/pipeline/{quote(pipeline, '')}") == _MISSING:
        raise Refused(f"{product.name} has no ingest pipeline {pipeline}. Create it.")
    if PLACEHOLDER.search(options.index):
        return
    if not (indices or options.create_index) and cluster.status_of(path) == _MISSING:
        raise Refused(f"There is no index {options.index} in {product.name}. Create it.")
    only_creates = options.operation == "create" or not documents.key
    is_data_stream = any(name.startswith(f".ds-{options.index}-") for name in indices or ())
    if is_data_stream and (destination.output_mode == "complete" or not only_creates):
        raise Refused(
            f"{options.index} is a data stream, whose documents are only added. Append to it, "
            "with no key or with the operation create."
        )
    if indices and len(indices) == 1 and not pipeline and options.on_rejected == "fail":
        [index] = indices.values()
        for column in documents.fields:
            if misfit := _misfit(column, index["mappings"]):
                raise Refused(
                    f"The column {column.name} does not fit {place}, {misfit}. Rename the column, "
                    "leave it out, or change the mapping."
                )


def _misfit(column: Field, mapping: dict[str, Any]) -> str | None:
    """Only what the index would reject whatever the value."""
    kind = column.type
    while kind.kind == "array":
        kind = kind.element
    if "." in column.name:
        return None
    if (field := mapping.get("properties", {}).get(column.name)) is None:
        return "whose strict mapping lacks it" if mapping.get("dynamic") == "strict" else None
    if kind.is_nested:
        return f"where it is {field['type']}" if field.get("type") in _SCALARS else None
    is_object = field.get("type", "object") in ("object", "nested") and field.get("enabled", True)
    return "where it is an object" if is_object and kind.kind != "void" else None
