"""Hadoop's output formats for Elasticsearch and OpenSearch, which write the values of pairs."""

import json
from collections.abc import Mapping
from typing import Any

from tailrace.errors import QueryError

OUTPUT_FORMATS = {
    "org.elasticsearch.hadoop.mr.EsOutputFormat": "es",
    "org.opensearch.hadoop.mr.OpenSearchOutputFormat": "opensearch",
}


def save_documents(pairs: Any, output_format: str, conf: Mapping[str, Any]) -> None:
    prefix = OUTPUT_FORMATS[output_format]
    own = {name: v for name, v in conf.items() if name.startswith(prefix) and v is not None}
    writer = pairs.map(_document).toDF("document STRING").write.format(prefix).mode("append")
    writer.options(**own | {f"{prefix}.input.json": True}).save()


def _document(pair: Any) -> tuple[str]:
    match pair:
        case (_, str(text)):
            return (text,)
        case (_, dict(fields)):
            return (json.dumps(fields),)
    raise QueryError("each record must be a pair whose value is a dict, or JSON text.", detail="")
