"""An Any as JSON, spelled as Java's printer does it."""

import json
import re
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError

from tailrace.formats.numbers import java_text
from tailrace.formats.protobuf.descriptors import Descriptor

_BASE64 = re.compile(r"(?a)([\w+/]{4})*([\w+/]{3}=|[\w+/]{2}==)")
_ESCAPED = re.compile("[<>&='\u2028\u2029]")


def as_json(message: Descriptor, url: str, value: bytes, enums_as_ints: bool) -> str | None:
    """None if its type is not among the descriptors, or its bytes do not fit."""
    try:
        found = json_format.MessageToDict(
            message_factory.GetMessageClass(message)(type_url=url, value=value),
            preserving_proto_field_name=True,
            use_integers_for_enums=enums_as_ints,
            descriptor_pool=message.file.pool,
        )
    except (DecodeError, TypeError, ValueError, json_format.Error):
        return None
    return _printed(found)


def _printed(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{','.join(f'{_printed(k)}:{_printed(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_printed, value))}]"
    if isinstance(value, float):
        return java_text(value)
    text = json.dumps(value, ensure_ascii=False)
    is_bytes = _BASE64.fullmatch(text[1:-1])
    return text if is_bytes else _ESCAPED.sub(lambda sign: f"\\u{ord(sign[0]):04x}", text)
