"""The ways in which from_json's options bend JSON's grammar."""

import json
import re

DEFAULTS = {
    "allowSingleQuotes": True,
    "allowNonNumericNumbers": True,
    "allowComments": False,
    "allowUnquotedFieldNames": False,
    "allowNumericLeadingZeros": False,
    "allowUnquotedControlChars": False,
    "allowBackslashEscapingAnyCharacter": False,
}
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*+")|(?P<allowSingleQuotes>'(?:[^'\\]|\\.)*+')"""
    r"|(?P<allowComments>/\*.*?\*/|//[^\r\n]*)"
    r"|(?P<allowUnquotedFieldNames>[\w$@#*+-]++(?=\s*:))"
    r"|(?P<allowNonNumericNumbers>NaN|[+-]?Infinity|[+-]INF)"
    r"|(?P<allowNumericLeadingZeros>-?0\d[\w.+-]*)|[\w$@#*.+-]+|[\"'/].*",
    re.DOTALL,
)


def to_standard_json(text: str, allowed: frozenset[str]) -> str:
    """The text with what is allowed respelled as Python reads it, and the rest left invalid."""

    def respelled(token: re.Match[str]) -> str:
        kind, written = token.lastgroup, token[0]
        if kind not in allowed and kind != "string":
            return "?" if kind else written
        if kind == "allowComments":
            return " "
        if kind == "allowUnquotedFieldNames":
            return f'"{written}"'
        if kind == "allowNonNumericNumbers":
            return written.lstrip("+").replace("INF", "Infinity")
        if kind == "allowNumericLeadingZeros":
            return re.sub(r"^(-?)0+(?=\d)", r"\1", written)
        if "allowBackslashEscapingAnyCharacter" in allowed:
            written = re.sub(r"""(\\["'\\/bfnrtu])|\\""", r"\1", written)
        elif "allowSingleQuotes" not in allowed and "'" in re.findall(r"\\(.)", written):
            return "?"
        if "allowUnquotedControlChars" in allowed:
            written = re.sub(r"[\x00-\x1f]", lambda found: json.dumps(found[0])[1:-1], written)
        return written

    return _TOKEN.sub(respelled, text)
