"""A manifest as YAML for people to read and change."""

import math
import re
from collections.abc import Sequence
from typing import Any

import yaml

from tailrace.datatypes import Field
from tailrace.datatypes.ddl import as_ddl

SCHEMA_FILE = ".tailrace/manifest.schema.json"
"""Written beside the manifest. The dot hides it from file sources."""

_WIDTH = 80
# Keyed by the YAML key with its indentation. User text cannot match, because it is indented
# further.
_COMMENTS = {
    "      schema:": "Inferred from a sample. Records that do not fit are set aside, and counted.",
    "      watermark:": "Windows close once the newest event is this far past their end.",
    "  sql:": "Spark SQL. `tailrace validate` checks it.",
    "  trigger:": "Read what is there, then stop. Remove this to keep running.",
    "  sink:": "Other sinks need a checkpoint, such as checkpoint: {location: checkpoint}.",
}


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(document: dict[str, Any]) -> str:
    text = yaml.dump(
        document,
        Dumper=_Dumper,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=math.inf,
    )
    for key, comment in _COMMENTS.items():
        indent = key[: -len(key.lstrip())]
        text = text.replace(f"\n{key}", f"\n{indent}# {comment}\n{key}", 1)
    return text


def readable_ddl(fields: Sequence[Field]) -> str:
    """Backticks only where a name needs them, and a line for each column if there are many."""
    columns = [re.sub(r"`((?:[^`]|``)*)`", _unquoted, as_ddl([field])) for field in fields]
    line = ", ".join(columns)
    return line if len(line) <= _WIDTH else ",\n".join(columns) + "\n"


def _unquoted(name: re.Match[str]) -> str:
    return name[1] if re.fullmatch(r"[A-Za-z_]\w*", name[1], re.ASCII) else name[0]
