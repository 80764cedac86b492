"""A manifest from a file or a dict, with errors that name the field."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tailrace.errors import QueryError, excerpt, suggest
from tailrace.spec.manifest import Spec, StreamingQuery

MAX_MANIFEST_BYTES = 2 << 20
MAX_MANIFEST_VALUES = 100_000
MAX_MANIFEST_DEPTH = 50

ManifestLike = Mapping[str, Any] | str | os.PathLike[str]
M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Manifest:
    name: str
    spec: Spec
    folder: Path
    """Where relative paths start."""


def load_manifest(given: ManifestLike) -> Manifest:
    if isinstance(given, Mapping):
        document, folder = dict(given), Path.cwd()
    else:
        document, folder = _query_in(Path(given)), Path(given).resolve().parent
    query = validated(document)
    return Manifest(query.metadata.name, query.spec, folder)


def validated(document: Any) -> StreamingQuery:
    return validated_document(StreamingQuery, document, "manifest")


def validated_document(model: type[M], document: Any, what: str) -> M:
    _require_modest_size(document, what)
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise QueryError("\n".join(_describe(e, what) for e in error.errors()[:10])) from None


def validated_as(model: type[M], fields: Mapping[str, Any], what: str) -> M:
    """A part of a manifest that was put together from a program's settings."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problems = (_describe(each, "").removeprefix(": ") for each in error.errors()[:10])
        raise QueryError(f"{what}: {' '.join(problems)}") from None


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the models to read, and refuses a repeated key.

    YAML's own rules would turn a column named `on` into a boolean and the topic `010` into 8.
    """

    yaml_implicit_resolvers = {
        first: [(tag, rule) for tag, rule in rules if tag.endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {excerpt(key.value)} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        if len(self.states) > MAX_MANIFEST_DEPTH:
            raise yaml.MarkedYAMLError(problem="it nests too deeply", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_MANIFEST_VALUES:
            raise yaml.MarkedYAMLError(
                problem="merges repeat too often", problem_mark=node.start_mark
            )


def read_documents(path: Path, what: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES + 1)
        if len(data) > MAX_MANIFEST_BYTES:
            raise QueryError(f"{path} is over 2 MiB, which is too large for a {what}.")
        return [each for each in yaml.load_all(data, _Loader) if each is not None]
    except OSError as error:
        raise QueryError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise QueryError(
            f"{path}{place}: {error.problem}. Check the indentation, and quote text that holds "
            "a colon, a comma or a backtick."
        ) from None
    except (yaml.YAMLError, ValueError):
        raise QueryError(f"{path} is not a YAML {what} in UTF-8.") from None


def _query_in(path: Path) -> Any:
    documents = read_documents(path, "manifest")
    if len(documents) > 1:
        documents = [
            d for d in documents if isinstance(d, dict) and d.get("kind") == "StreamingQuery"
        ]
    if len(documents) != 1:
        raise QueryError(f"{path} must hold one StreamingQuery, but holds {len(documents)}.")
    return documents[0]


def _require_modest_size(document: Any, what: str) -> None:
    """YAML aliases can make a small file stand for an enormous or endless value."""
    waiting, count = [document], 0
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list):
            count += len(value)
            waiting.extend(value.values() if isinstance(value, dict) else value)
        if count > MAX_MANIFEST_VALUES:
            raise QueryError(f"The {what} holds more than {MAX_MANIFEST_VALUES:,} values.")


def _describe(error: ErrorDetails, what: str) -> str:
    path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in error["loc"])
    context = error.get("ctx", {})
    match error["type"]:
        case "value_error":
            problem = str(context["error"])
        case "missing":
            problem = "is required. Add it."
        case "literal_error":
            allowed = context["expected"].split("'")[1::2]
            problem = f"must be {context['expected']}."
            if (hint := suggest(str(error["input"]), allowed)).startswith(" Did"):
                problem += hint
        case "model_type" | "dict_type":
            problem = "must be a mapping of fields, such as {name: value}."
        case "list_type":
            problem = "must be a list, such as [a, b]."
        case _:
            problem = error["msg"].replace("Input should", "should") + "."
    return f"{path.lstrip('.') or what}: {problem}"
