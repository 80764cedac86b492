"""Records whose plain values are already text, as Spark's indented XML."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tailrace.datatypes import Type
from tailrace.errors import QueryError, excerpt

_NAME = re.compile(r"(?:[^\W\d]|:)[\w:.\-]*")
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
_IN_TEXT = re.compile(r"[&<\r\x7f-\x9f]|(?<=\])>|^>")
_IN_ATTRIBUTE = re.compile(r'[&<"\t\n\r\x7f-\x9f]')
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_UNUSUAL = re.compile('[\x00-\x1f&<>"\x7f-\x9f\ufffe\uffff]')


@dataclass(frozen=True)
class Writer:
    attribute_prefix: str
    value_tag: str
    item_tag: str
    null: str | None

    def element(self, name: str, kind: Type, value: Any, indent: str = "") -> str:
        if isinstance(value, str):
            return f"<{_checked(name)}>{_escaped(_IN_TEXT, value)}</{name}>"
        attributes, content, inner, has_children = "", "", indent + "    ", False
        for key, own, member in self._members(kind, value):
            if (member := self.null if member is None else member) is None:
                continue
            if key == self.value_tag and isinstance(member, str):
                content += _escaped(_IN_TEXT, member)
            elif self._is_attribute(key) and isinstance(member, str):
                key = _checked(key.removeprefix(self.attribute_prefix))
                attributes += f' {key}="{_escaped(_IN_ATTRIBUTE, member)}"'
            else:
                content += f"\n{inner}{self.element(key, own, member, inner)}"
                has_children = True
        if not content:
            return f"<{_checked(name)}{attributes}/>"
        if has_children:
            content += f"\n{indent}"
        return f"<{_checked(name)}{attributes}>{content}</{name}>"

    def _is_attribute(self, key: str) -> bool:
        return key.startswith(self.attribute_prefix) and key != self.value_tag

    def _members(self, kind: Type, value: Any) -> list[tuple[str, Type, Any]]:
        """An array in a record stands for one element for each item."""
        if kind.kind == "array":
            return [(self.item_tag, kind.element, item) for item in value]
        if kind.kind == "map":
            named = [(key, kind.fields[1].type, member) for key, member in value]
        else:
            named = [(f.name, f.type, v) for f, v in zip(kind.fields, value.values(), strict=True)]
        members = []
        for key, own, member in named:
            is_listed = own.kind == "array" and member is not None
            members += (
                [(key, own.element, v) for v in member] if is_listed else [(key, own, member)]
            )
        return members


@lru_cache(1024)
def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise QueryError(f"[INVALID_XML_NAME] XML does not allow the name {excerpt(name)}.")
    return name


def _escaped(special: re.Pattern[str], text: str) -> str:
    if not _UNUSUAL.search(text):
        return text
    if _FORBIDDEN.search(text):
        raise QueryError(f"[INVALID_XML_TEXT] XML cannot hold a character of {excerpt(text)}.")
    return special.sub(lambda found: _ESCAPES.get(found[0], f"&#x{ord(found[0]):x};"), text)
