"""from_protobuf and to_protobuf, for bytes without a registry's header."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from tailrace import datatypes as dt
from tailrace.datatypes import Field, Type, utf8
from tailrace.errors import QueryError, excerpt, suggest
from tailrace.expressions.casts import cast
from tailrace.expressions.coercion import require
from tailrace.expressions.decoding import Decoder, decoded
from tailrace.expressions.folder import working_folder
from tailrace.expressions.functions.options import Options
from tailrace.expressions.functions.registry import constant, function
from tailrace.expressions.simplify import simplified
from tailrace.expressions.to_text import members_of
from tailrace.expressions.tree import Expr, encoding, literal, op_of
from tailrace.formats.avro.schemas import InvalidSchema
from tailrace.formats.by_column import array_of, bytes_of
from tailrace.formats.json.spans import tokens_of

if TYPE_CHECKING:  # Imported late, since few queries need the library.
    from tailrace.formats.protobuf.columns import Reader
    from tailrace.formats.protobuf.descriptors import Dialect
    from tailrace.formats.protobuf.writer import Writer

_DEPTH, _UPCAST, _MOST_DEPTH = "recursive.fields.max.depth", "upcast.unsigned.ints", 10
_FLAGS = {
    "emit.default.values": "emits_defaults",
    "unwrap.primitive.wrapper.types": "unwraps",
    "enums.as.ints": "enums_as_ints",
    "convert.any.fields.to.json": "any_as_json",
    "retain.empty.message.types": "keeps_empty",
}
_OPTIONS = {"mode": "FAILFAST", _DEPTH: "-1", _UPCAST: False} | dict.fromkeys(_FLAGS, False)
_MAY_NOT_FIT = ("timestamp", dt.DAY_TIME)
"""A value of these kinds can make its record bad, so it is decoded even if it is not used."""


@dataclass(frozen=True)
class _Message:
    name: str
    descriptors: bytes = field(repr=False)

    def descriptor(self) -> Any:
        """As in Spark, the name may lack its package, and a nested message is not found."""
        from tailrace.formats.protobuf.descriptors import files_in

        files = files_in(self.descriptors)
        every = [message for file in files for message in file.message_types_by_name.values()]
        for message in every:
            if self.name in (message.name, message.full_name):
                return message
        raise QueryError(
            f"[PROTOBUF_MESSAGE_NOT_FOUND] the descriptors have no message {self.name}."
            f"{suggest(self.name, (each.full_name for each in every))}"
        )


@dataclass(frozen=True, kw_only=True)
class ProtobufDecoder(Decoder):
    message: _Message
    dialect: "Dialect"

    def narrowed(self, kind: Type) -> Self:
        if self.dialect.any_as_json:  # Any of its strings may be one that fails.
            return self
        return replace(self, result=_needed(self.result, kind))

    def decode(self, records: pa.Array) -> pa.Array:
        data, ends = bytes_of(records)
        columns, problems = _reader(self).read(data, tokens_of(ends))
        if problems and self.may_fail:
            first = min(problems)
            raise QueryError(
                f"[MALFORMED_PROTOBUF_MESSAGE] from_protobuf cannot read {self.message.name} from "
                f"{excerpt(records[first].as_py())}: {problems[first]}. Skip a registry's header "
                "with substring(value, 7), or use the mode PERMISSIVE to get null instead."
            )
        is_good = np.ones(len(records), bool)
        is_good[list(problems)] = False
        return array_of(self.result.arrow(), is_good, children=columns)


@function("from_protobuf", defaults=(None, None), secret=2)
def from_protobuf(data: Expr, name: Expr, descriptors: Expr, given: Expr) -> Expr:
    from tailrace.formats.protobuf.descriptors import Dialect, struct_type

    message, options = _message(name, descriptors), _options(given)
    depth = int(options[_DEPTH])
    dialect = Dialect(
        **{own: options[option] for option, own in _FLAGS.items()},
        unsigned=("uint32", "uint64") if options[_UPCAST] else (),
        recursion=depth if 0 < depth <= _MOST_DEPTH else 0,
    )
    with _reporting():
        result = struct_type(message.descriptor(), dialect)
    if not result.fields:
        raise QueryError(f"{message.name} has no fields. Set retain.empty.message.types to true.")
    decoder = ProtobufDecoder(
        result=result, message=message, dialect=dialect, may_fail=options.fails_fast
    )
    data = cast(require(data, "binary", "void"), dt.BINARY)
    return replace(decoded(decoder, data), escapes=True)


@function("to_protobuf", defaults=(None, None), secret=2)
def to_protobuf(value: Expr, name: Expr, descriptors: Expr, given: Expr) -> Expr:
    message, _ = _message(name, descriptors), _options(given)
    with _reporting("[UNABLE_TO_CONVERT_TO_PROTOBUF_MESSAGE_TYPE] "):
        _writer(message, require(value, "struct").type)
    is_made = op_of(struct := simplified(value)) == "struct"
    args = members_of(struct) if is_made else [value]
    return encoding(dt.BINARY, _to_protobuf, *args, given=(message, value.type, is_made))


def _message(name: Expr, descriptors: Expr) -> _Message:
    if descriptors.type.kind not in ("string", "binary"):
        raise QueryError(
            "a Java class cannot describe the message. Give a file of descriptors, which "
            "protoc --include_imports -o FILE makes."
        )
    own = constant(name, str, "the message's name")
    if descriptors.type == dt.BINARY:
        return _Message(own, constant(descriptors, bytes, "the descriptors"))
    path = Path(working_folder(), constant(descriptors, str, "the descriptors' path"))
    try:
        return _Message(own, path.read_bytes())
    except OSError as error:
        raise QueryError(
            f"[PROTOBUF_DESCRIPTOR_FILE_NOT_FOUND] cannot read {path}: {error.strerror}."
        ) from None


def _options(given: Expr) -> Options:
    options = Options(None if given == literal(None) else given, _OPTIONS)
    if not re.fullmatch(r"[+-]?\d{1,9}", options[_DEPTH]):
        raise QueryError(f"the option {_DEPTH} must be a whole number.")
    return options


@contextmanager
def _reporting(error_class: str = "") -> Iterator[None]:
    from tailrace.formats.protobuf.descriptors import RecursiveSchema

    try:
        yield
    except RecursiveSchema as error:
        raise QueryError(
            f"[RECURSIVE_PROTOBUF_SCHEMA] the schema {error}. Set the option {_DEPTH} to a number "
            f"from 1 to {_MOST_DEPTH}."
        ) from None
    except InvalidSchema as error:
        raise QueryError(f"{error_class}the Protobuf schema {error}.") from None


def _needed(whole: Type, used: Type | None) -> Type:
    if whole.kind == "array":
        return dt.array_of(_needed(whole.element, used.element if used else None))
    if whole.kind != "struct":
        return whole
    uses = {each.name: each.type for each in used.fields} if used else {}
    return dt.struct_of(
        Field(each.name, _needed(each.type, uses.get(each.name)))
        for each in whole.fields
        if each.name in uses or each.type.contains(*_MAY_NOT_FIT)
    )


@lru_cache(64)
def _reader(decoder: ProtobufDecoder) -> "Reader":
    from tailrace.formats.protobuf.columns import Reader

    return Reader(decoder.message.descriptor(), decoder.result.fields, decoder.dialect)


@lru_cache(64)
def _writer(message: _Message, kind: Type) -> "Writer":
    from tailrace.formats.protobuf.writer import Writer

    return Writer(message.descriptor(), kind, is_exact=False)


def _to_protobuf(message: _Message, kind: Type, are_fields: bool, *columns: pa.Array) -> pa.Array:
    values = pa.StructArray.from_arrays(columns, type=kind.internal()) if are_fields else columns[0]
    return _writer(message, kind).encode(utf8.repaired(values))
