"""Drafts a manifest that prints the rows at a given path or topic."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlglot.dialects.spark import Spark

from tailrace.authoring.init.event_time import event_time
from tailrace.authoring.init.layout import SampleSchema, layout_of
from tailrace.authoring.init.samples import FilesSample, KafkaSample, Sample
from tailrace.authoring.init.yaml_writer import SCHEMA_FILE, as_yaml, readable_ddl
from tailrace.datatypes import STRING
from tailrace.driver.startup.launch import checked_query, storage_for
from tailrace.errors import QueryError
from tailrace.formats.datetimes import all_match
from tailrace.monitor.text import plural
from tailrace.spec import editor_schema
from tailrace.spec.inputs import Source
from tailrace.spec.loader import Manifest, validated, validated_as
from tailrace.spec.manifest import Spec

_KAFKA = "kafka://"
_DAY = r"\d\d?[/-]\d\d?[/-]\d\d(\d\d)?( .*)?"


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """The options from the command line. Everything else is inferred from the sample."""

    address: str
    output: Path
    format_name: str | None = None
    header: bool | None = None
    registry: str | None = None
    sasl: str | None = None
    tls: bool | None = None
    anonymous: bool = False
    overwrite: bool = False


def write_manifest(options: InitOptions) -> list[str]:
    """Returns notes for the user about what was inferred."""
    output, schema = options.output, options.output.parent / SCHEMA_FILE
    if os.path.lexists(output) and not options.overwrite:
        raise QueryError(f"{output} exists. Give another --output, or --force to replace it.")
    if output.resolve() == Path(options.address).resolve():
        raise QueryError(f"{output} is the sample itself. Give another --output.")
    document, notes = _draft(options)
    try:
        schema.parent.mkdir(parents=True, exist_ok=True)
        mode = "w" if options.overwrite else "x"
        if options.overwrite or not os.path.lexists(schema):
            with schema.open(mode, encoding="utf-8") as file:
                file.write(editor_schema.render("manifest"))
        with output.open(mode, encoding="utf-8") as file:
            file.write(f"# yaml-language-server: $schema={SCHEMA_FILE}\n{as_yaml(document)}")
    except OSError as error:
        raise QueryError(f"Cannot write {error.filename or output}: {error.strerror}.") from None
    return notes


def _draft(options: InitOptions) -> tuple[dict[str, Any], list[str]]:
    manifest, name = options.output.resolve(), _name(options.address)
    kind, settings = _connector(options, manifest.parent)
    entry: dict[str, Any] = {"name": name, kind: settings}
    spec: dict[str, Any] = {
        "sources": [entry],
        "sql": f"SELECT *\nFROM {name}\n",
        "trigger": {"availableNow": True},
        "sink": {"console": {"numRows": 20}},
        **({"storage": {"s3": {"anonymous": True}}} if options.anonymous else {}),
    }
    source = validated_as(Source, entry, "The sample's address")
    if options.format_name not in (None, *source.options.formats):
        raise QueryError(f"For {kind}, --format takes {', '.join(source.options.formats)}.")
    storage = storage_for(Spec.model_validate(spec), manifest.parent)
    sample: Sample = (
        KafkaSample(source, storage, options.format_name)
        if source.kind == "kafka"
        else FilesSample(source, storage, options.format_name, manifest)
    )
    settings |= sample.options
    header = False if source.kind == "kafka" else options.header
    layout = layout_of(sample, Source.model_validate(entry), header)
    entry |= layout.settings
    if entry["format"] not in ("text", "binary"):
        entry["schema"] = readable_ddl(layout.fields)
    if time := event_time(layout.fields, layout.rows):
        entry |= {"computed": {time.column: time.expression}} if time.expression else {}
        entry["watermark"] = {"column": time.column, "delay": "1 minute"}
    query_name = name.replace("_", "-").strip("-")
    document = {
        "apiVersion": "tailrace.dev/v1alpha1",
        "kind": "StreamingQuery",
        "metadata": {"name": query_name},
        "spec": spec,
    }
    checked_query(Manifest(query_name, validated(document).spec, manifest.parent))
    return document, _notes(entry, layout, settings.get("nameGlob"))


def _connector(options: InitOptions, folder: Path) -> tuple[str, dict[str, Any]]:
    address = options.address
    if address.startswith(_KAFKA):
        servers, _, topic = address.removeprefix(_KAFKA).rstrip("/").rpartition("/")
        if not servers:
            raise QueryError("Write a Kafka topic as kafka://HOST:PORT/TOPIC.")
        settings = {
            "bootstrapServers": servers,
            "topics": [topic],
            "sasl": options.sasl and {"mechanism": options.sasl.upper()},
            "tls": None if options.tls is None else {"enabled": options.tls},
            "schemaRegistry": options.registry and {"url": options.registry},
        }
        return "kafka", {key: value for key, value in settings.items() if value}
    if options.registry or options.sasl or options.tls is not None:
        raise QueryError("--registry, --sasl and --tls are for kafka://HOST:PORT/TOPIC.")
    if "://" in address or address.lower().startswith("file:"):
        if re.search(r"[?&][\w-]+=", address):
            raise QueryError("The sample's address has a ? part, which may hold a key. Remove it.")
    elif address and not address.startswith(("/", "~")):
        relative = os.path.relpath(address, folder)
        address = str(folder / relative) if relative.startswith("~") else relative
    return "files", {"path": address}


def _name(address: str) -> str:
    """A name from the last usable part of the path or topic."""
    for part in reversed(address.split("/")):
        stem = part if address.startswith(_KAFKA) else part.partition(".")[0]
        name = "_".join(re.findall(r"[a-z0-9]+", stem.lower()))[:50]
        if name[:1].isalpha() and not re.search(r"[*?=]", part):
            return f"{name}_rows" if name.upper() in Spark.Tokenizer.KEYWORDS else name
    return "events"


def _notes(entry: dict[str, Any], layout: SampleSchema, glob: str | None) -> list[str]:
    time = entry.get("watermark", {}).get("column")
    found = f"event time {time}" if time else "no evident event time"
    notes = [f"{entry['format']}, {plural(len(layout.fields), 'column')}, {found}."]
    if glob:
        notes.append(f"It reads only the files named {glob}.")
    if "files" in entry and entry.get("csv", {}).get("header") is False:
        notes.append("The first row is taken for data. If it names the columns, use --header.")
    for field, values in zip(layout.fields, layout.rows.columns, strict=True):
        if field.type == STRING and len(texts := values.drop_null()) and all_match(texts, _DAY):
            notes.append(
                f"{field.name} stays text, since its day and month could be swapped. Give it a "
                "type, and set dateFormat or timestampFormat, such as dd/MM/yyyy."
            )
    if bad := layout.bad:
        notes.append(
            f"The sample has {plural(len(bad), 'bad record')}. The first is at {bad[0].place}: "
            f"{bad[0].reason}."
        )
    return notes
