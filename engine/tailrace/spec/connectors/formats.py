"""The options of formats."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tailrace.spec.fields import Model, TimeZone, matching

_SEPARATOR = matching(r"[\x01-\t\x0b\x0c\x0e-!#-~]", "must be one ASCII character, not a quote.")
_SIGN = matching(r"[!-/:-@\[-`{-~]?", "must be one ASCII sign, or empty for none.")
XML_NAME = r"(?:[^\W\d]|:)[\w:.\-]*"
_TAG = matching(XML_NAME, "must be the name of an element, without angle brackets.")
_ATTRIBUTES = rf"""( +{XML_NAME}=("[^"<&]*"|'[^'<&]*'))* *"""

TYPED_FORMATS = ("parquet", "orc", "avro")
"""Their files hold a schema and typed values, and are compressed inside."""
FOOTER_FORMATS = ("parquet", "orc")
"""A file cannot be read without its end."""
CODECS = {
    "parquet": ("snappy", "zstd", "lz4", "gzip", "none"),
    "orc": ("zstd", "snappy", "lz4", "zlib", "none"),
    "avro": ("snappy", "zstd", "deflate", "bzip2", "xz", "none"),
    **dict.fromkeys(["json", "csv", "text", "xml"], ("none", "gzip", "bzip2", "zstd")),
}
"""What the files sink can write. The default comes first."""
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "iso2022")


def _charset(name: str) -> str:
    try:
        "".encode(known := codecs.lookup(name).name)
    except (LookupError, ValueError):
        known = ""
    if not known or known.startswith(_NOT_CHARSETS):
        raise ValueError("must be a character set, such as ISO-8859-1, windows-1252 or UTF-16.")
    return known


Charset = Annotated[str, AfterValidator(_charset)]


class CsvInput(Model):
    header: bool = True
    """Whether a header row names the columns. Without one they are matched by position."""
    by_position: bool = False
    """Skip the header row and match columns by position, as Spark does by default."""
    separator: Annotated[str | None, _SEPARATOR] = None
    """The character between fields. By default, whichever of `,` `;` tab and `|` fits the header
    (a comma if columns go by position)."""
    quote: Annotated[str, _SIGN] = '"'
    """The character around a field that holds separators. Empty for none."""
    escape: Annotated[str, _SIGN] = ""
    """The character before a quote inside quotes. By default quotes are doubled. Spark's default
    is a backslash."""
    comment: Annotated[str, _SIGN] = ""
    """Lines that start with this character are skipped."""
    multi_line: bool = True
    """Whether a quoted field may span lines. Spark's default is false."""
    decimal_mark: Literal[".", ","] | None = None
    """The mark before a number's fraction. The other one may then group thousands. By default
    `.`, and `,` too where the number can mean only one thing."""
    null_value: str = ""
    """Text that stands for null, besides an empty field."""
    trim: Literal["none", "leading", "trailing", "both"] = "none"
    """Which white space to take off fields that are not quoted."""
    infer_types: bool = True
    """If false, and there is no `schema`, every column is a STRING, as by default in Spark."""

    @model_validator(mode="after")
    def _signs_differ(self) -> Self:
        if (self.separator or ",") in (self.quote, self.escape, self.comment):
            raise ValueError("the separator must differ from quote, escape and comment.")
        return self


class CsvOutput(Model):
    header: bool = True
    """Begin each file with the column names."""
    separator: Annotated[str, _SEPARATOR] = ","
    """The character between fields."""
    escape: Annotated[str, _SIGN] = ""
    """The character before a quote inside quotes. By default quotes are doubled. Spark's default
    is a backslash."""
    null_value: str = ""
    """What to write for null."""
    escape_formulas: bool = True
    """Put `'` before text that a spreadsheet would run as a formula, such as `=1+1`."""


class JsonInput(Model):
    multi_line: bool | None = None
    """Whether a file's records may span lines, as in one array or pretty-printed objects. By
    default, each file's first lines decide."""


class DebeziumInput(Model):
    decimal_handling_mode: Literal["precise", "string"] | None = None
    """As the connector has it. It matters only for JSON with no schema in it, where `"1234"` may be
    a number or base64. By default, such a value makes a bad record."""
    time_units: dict[str, Literal["millis", "micros", "nanos"]] = {}
    """By column: what a time's number counts, for JSON with no schema in it. By default, a
    timestamp's size decides, and a time of day is in `micros`."""


class OrcOptions(Model):
    time_zone: TimeZone = "UTC"
    """ORC keeps a timestamp as the time on a clock. This is that clock's zone."""


class AvroInput(Model):
    text: str | None = Field(default=None, alias="schema")
    """An Avro schema in JSON, to read the files with. It supplies defaults and aliases."""


class AvroOutput(Model):
    text: str | None = Field(default=None, alias="schema")
    """An Avro schema in JSON, to write the files with. By default, it follows from the columns."""
    record_name: Annotated[
        str, matching(r"(?a)[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "must be a name that Avro allows.")
    ] = "topLevelRecord"
    """The record's name in that default schema, with any namespace."""


class _Xml(Model):
    row_tag: Annotated[str, _TAG] = "ROW"
    """The name of the element that is a row."""
    attribute_prefix: str = "_"
    """What an attribute's name starts with, as a column or field."""
    value_tag: str = Field(default="_VALUE", min_length=1)
    """The field for the text of an element that also has attributes or elements."""
    null_value: str | None = None
    """Text that stands for null. By default, a null has no element."""


class XmlInput(_Xml):
    exclude_attribute: bool = False
    """Leave attributes out."""
    ignore_surrounding_spaces: bool = True
    """Take white space off both ends of a value."""
    ignore_namespace: bool = False
    """Leave prefixes such as `dc:` out of names."""
    infer_types: bool = True
    """If false, and there is no `schema`, every value is a STRING."""


class XmlOutput(_Xml):
    root_tag: Annotated[
        str, matching(XML_NAME + _ATTRIBUTES, 'must be a name and any attributes, such as a b="c".')
    ] = "ROWS"
    """The element around a file's rows, with any attributes."""
    declaration: Annotated[str | None, matching("[^<>]*", "must have no angle brackets.")] = None
    """What follows `<?xml`, or empty for no declaration. By default, version and encoding."""
    array_element_name: Annotated[str, _TAG] = "item"
    """The element for each item of an array that is itself in an array."""
    indent: Annotated[str, matching(r"[ \t]{0,16}", "must be up to 16 spaces or tabs.")] = "    "
    """What each level is indented by. If it is empty, each row is one line."""
