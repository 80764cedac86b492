"""Schemas as .proto text, which is how a registry holds them."""

import base64
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

from tailrace import datatypes as dt
from tailrace import temporary
from tailrace.datatypes import Field, Type
from tailrace.errors import Refused, Unavailable, requires_extra
from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.protobuf.descriptors import Descriptor, files_in, is_map

_MAIN = "registered/schema.proto"
_TIMEOUT_S = 60
# Confluent's registry knows these files by itself, so no reference leads to them.
_BUILT_IN = {
    "confluent/meta.proto": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        """
    + "".join(
        f"extend google.protobuf.{kind}Options {{ Meta {name}_meta = 1088; }}"
        for kind, name in {
            "File": "file",
            "Message": "message",
            "Field": "field",
            "Enum": "enum",
            "EnumValue": "enum_value",
        }.items()
    ),
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
}
_SCALARS = {
    **dict.fromkeys([dt.TINYINT, dt.SMALLINT, dt.INT, dt.DATE], "int32"),
    dt.BIGINT: "int64",
    dt.BOOLEAN: "bool",
    dt.FLOAT: "float",
    dt.DOUBLE: "double",
    dt.STRING: "string",
    dt.VOID: "string",
    dt.BINARY: "bytes",
}
_KNOWN = {"timestamp": "Timestamp", "timestamp_ntz": "Timestamp", dt.DAY_TIME: "Duration"}
_RESERVED_FROM = 19_000


@lru_cache(256)
def compiled(text: str, imports: tuple[tuple[str, str], ...] = ()) -> Any:
    """The file's descriptor. `imports` are names with their texts."""
    with requires_extra("protobuf"):
        import grpc_tools
    homes = [Path(grpc_tools.__path__[0], "_proto")]
    if (common := find_spec("google.type.date_pb2")) and common.origin:
        homes.append(Path(common.origin).parents[2])
    with temporary.translating_errors(), temporary.directory("protoc-") as path:
        folder, given = Path(path), descriptor_pb2.FileDescriptorSet()
        for name, own in [*_BUILT_IN.items(), *imports, (_MAIN, text)]:
            if file := _as_descriptor(own):
                file.name = name
                given.file.append(file)
            else:
                _write(folder / "in", name, own)
        (folder / "given").write_bytes(given.SerializeToString())
        paths = [f"-I{each}" for each in ("in", *homes)] + ["--descriptor_set_in=given"]
        protoc = "import sys; from grpc_tools import protoc; sys.exit(protoc.main(sys.argv))"
        command = [sys.executable, "-P", "-c", protoc, *paths, "--include_imports", "-oout", _MAIN]
        try:  # In a process of its own, since it reports errors only by printing them.
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT_S)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unavailable(f"protoc could not be run ({type(error).__name__}).") from None
        if done.returncode == 1 and (
            faults := re.findall(rb"\.proto:(?!.*warning)(.+)", done.stderr)
        ):
            raise InvalidSchema(f"is not valid Protobuf ({faults[0].decode(errors='replace')})")
        if done.returncode:
            raise Unavailable(f"protoc failed: {done.stderr[-300:].decode(errors='replace')}")
        return files_in((folder / "out").read_bytes())[-1]


def _as_descriptor(text: str) -> Any:
    """Confluent's Python client registers a descriptor in base64, and some registries keep that."""
    with suppress(ValueError, DecodeError):
        data = base64.b64decode(text, validate=True)
        return descriptor_pb2.FileDescriptorProto.FromString(data) if data else None
    return None


def _write(folder: Path, name: str, text: str) -> None:
    if not re.fullmatch(r"[\w .@+-]+(/[\w .@+-]+)*", name) or ".." in PurePosixPath(name).parts:
        raise InvalidSchema(f"refers to a file whose name, {name!r}, is no relative path")
    try:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="replace")
    except (FileExistsError, IsADirectoryError, NotADirectoryError):
        raise InvalidSchema(f"refers to {name} both as a file and as a folder") from None


def messages_in(file: Any) -> Iterator[tuple[tuple[int, ...], Descriptor]]:
    """Each with the indexes by which a record's header names it."""

    def below(parent: Any, written: Any, path: tuple[int, ...]) -> Iterator[Any]:
        for index, each in enumerate(written):
            yield (*path, index), parent[each.name]
            yield from below(
                parent[each.name].nested_types_by_name, each.nested_type, (*path, index)
            )

    written = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    return below(file.message_types_by_name, written.message_type, ())


def source_for(kind: Type, name: str, before: Descriptor | None) -> str:
    """Fields keep the numbers that they had `before`, and no number is used again."""
    used = sorted({own.lower() for each, own in _KNOWN.items() if kind.contains(each)})
    imports = [f'import "google/protobuf/{each}.proto";' for each in used]
    return "\n".join(['syntax = "proto3";', *imports, *_message(name, kind.fields, before), ""])


def _message(name: str, fields: Sequence[Field], before: Descriptor | None) -> list[str]:
    earlier = before.fields_by_name if before else {}
    taken = {each.number for each in earlier.values()}
    if before:
        before.CopyToProto(written := descriptor_pb2.DescriptorProto())
        spans = (range(r.start, min(r.end, _RESERVED_FROM)) for r in written.reserved_range)
        taken.update(*spans)
    lines, nested, last = [], [], max(taken, default=0)
    for field in fields:
        if not re.fullmatch(r"(?a)[A-Za-z_]\w*", field.name):
            raise Refused(f"spec.sql: Protobuf does not allow the name {field.name}. Rename it.")
        own = earlier.get(field.name)
        number = own.number if own else (last := last + 1)
        taken.discard(number)
        inner = own and (own.message_type.fields[1] if is_map(own) else own).message_type
        kind = field.type.fields[-1].type if field.type.kind in ("array", "map") else field.type
        spelled = _type_name(field, kind)
        if kind.kind == "struct":
            nested += _message(spelled, kind.fields, inner)
        lines.append(f"{_declared(field, spelled)} {field.name} = {number};")
    lines += [f"reserved {', '.join(map(str, sorted(taken)))};"] if taken else []
    return [f"message {name} {{", *(f"  {line}" for line in lines + nested), "}"]


def _type_name(field: Field, kind: Type) -> str:
    if kind.kind == "struct":
        return f"{field.name[:1].upper()}{field.name[1:]}Type"
    if kind.kind in _KNOWN:
        return f"google.protobuf.{_KNOWN[kind.kind]}"
    if kind not in _SCALARS:
        raise Refused(
            f"spec.sql: {field.name} is {field.type}, which Protobuf cannot hold. Cast it."
        )
    return _SCALARS[kind]


def _declared(field: Field, spelled: str) -> str:
    """`optional` keeps null apart from zero."""
    if field.type.kind == "map":
        if (key := field.type.fields[0].type) not in (dt.STRING, dt.BOOLEAN) and not key.is_integer:
            raise Refused(f"spec.sql: {field.name} has keys that Protobuf cannot hold. Cast them.")
        return f"map<{_SCALARS[key]}, {spelled}>"
    if field.type.kind == "array":
        return f"repeated {spelled}"
    return f"optional {spelled}" if field.type in _SCALARS else spelled
