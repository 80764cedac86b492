"""The descriptors of the message that a sink registers for some columns."""

from tailrace.datatypes import struct_of
from tailrace.datatypes.ddl import parse_schema

from tests.bench.sweep.rows import schema_of


def descriptors(columns):
    """In hexadecimal, since a case travels as JSON. The message is named Value."""
    from google.protobuf.descriptor_pb2 import FileDescriptorSet
    from tailrace.formats.protobuf.sources import compiled, source_for

    file = compiled(source_for(struct_of(parse_schema(schema_of(columns))), "Value", None))
    found = FileDescriptorSet()
    for each in (*file.dependencies, file):
        each.CopyToProto(found.file.add())
    return found.SerializeToString().hex()
