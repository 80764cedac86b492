"""Bytes to Arrow columns and back."""

from tailrace.formats.decoding import FileFormat, RecordFormat, Request
from tailrace.formats.json import JsonFormat
from tailrace.formats.text import BinaryFormat, TextFormat


def file_format(name: str, request: Request) -> FileFormat:
    # Imported late, because every executor's start pays for what is imported here.
    if name == "parquet":
        from tailrace.formats.parquet import ParquetFormat

        return ParquetFormat(request)
    if name == "orc":
        from tailrace.formats.orc import OrcFormat

        return OrcFormat(request)
    if name == "avro":
        from tailrace.formats.avro.files import AvroFileFormat

        return AvroFileFormat(request)
    if name == "xml":
        from tailrace.formats.xml.files import XmlFormat

        return XmlFormat(request)
    return record_format(name, request)


def record_format(name: str, request: Request) -> RecordFormat:
    if name == "csv":
        from tailrace.formats.csv import CsvFormat

        return CsvFormat(request)
    if request.debezium:
        from tailrace.formats.debezium.events import DebeziumJson

        return DebeziumJson(request)
    if name == "json":
        return JsonFormat(request)
    return BinaryFormat(request) if name == "binary" else TextFormat(request)
