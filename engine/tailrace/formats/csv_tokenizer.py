"""The fields of one CSV record, for files, messages and `from_csv`."""

import re
from dataclasses import dataclass
from functools import cached_property

_BLANKS = "".join(map(chr, range(0x21)))


def regex_for(text: str) -> str:
    """In a form that Python and RE2 both take, also within a character class."""
    return "".join(rf"\x{ord(char):02x}" if char.isascii() else char for char in text)


@dataclass(frozen=True)
class Tokenizer:
    separator: str
    quote: str
    """Empty for none."""
    escape: str
    """What comes before a quote within quotes. The quote itself, if quotes are doubled."""
    trims_leading: bool = False
    trims_trailing: bool = False
    multi_line: bool = True
    """Whether a quoted field may hold a line break."""
    like_spark: bool = True
    """Spark lets a field that starts with a quote run past separators, even if the quote is never
    closed or text follows it. Otherwise such a field is plain text, up to the next separator."""

    @cached_property
    def signs(self) -> tuple[str, str]:
        """Regexes for the quote and the escape. A byte that UTF-8 lacks stands for no quote."""
        quote = regex_for(self.quote) or r"\xff"
        return quote, regex_for(self.escape) or quote

    @cached_property
    def quoted_units(self) -> tuple[str, str]:
        """Regexes for an ordinary character between quotes, and for an escaped one."""
        (q, e), barred = self.signs, "" if self.multi_line else r"\r\n"
        return f"[^{q}{e}{barred}]", f"{e}[{q}{e}]"

    @cached_property
    def quoted_body(self) -> str:
        (q, e), (plain, pair) = self.signs, self.quoted_units
        return f"(?:{plain}++|{pair})*+" if q == e else f"(?:{plain}++|{pair}|{e})*+"

    @cached_property
    def padding(self) -> str:
        """A regex for what may stand around a quoted field, unless `like_spark` is set."""
        return "" if self.separator == " " else " *"

    @cached_property
    def _field(self) -> re.Pattern[str]:
        s, q, pad = regex_for(self.separator), self.signs[0] if self.quote else "(?!)", self.padding
        blanks, opening = rf"(?:(?!{s})[\x00-\x20])*+", f"{q}(?P<body>{self.quoted_body})"
        if self.like_spark:
            quoted, rest = f"{opening}(?P<closing>(?:{q})*+)(?P<gap>{blanks})", f"(?:(?!{s}).)*+"
            start = blanks if self.trims_leading else ""
        else:
            quoted = rf"{pad}{opening}(?P<closing>{q})(?P<gap>{pad})(?![^{s}\r\n])"
            start, rest = "", rf"[^{s}\r\n]*+"
        return re.compile(f"{start}(?:{quoted})?(?P<rest>{rest})(?P<more>{s})?", re.DOTALL)

    @cached_property
    def _escaped(self) -> re.Pattern[str]:
        q, e = self.signs
        return re.compile(rf"{e}([{q}{e}]|\Z)")

    def fields(self, record: str) -> list[str | None]:
        """None for an empty field without quotes."""
        fields: list[str | None] = []
        for found in self._field.finditer(record):
            written, closing, gap, rest, more = found.groups()
            rest = rest.rstrip(_BLANKS) if self.trims_trailing else rest
            if closing is None:
                fields.append((rest.lstrip(_BLANKS) if self.trims_leading else rest) or None)
            elif rest or not (written or closing):  # A stray quote makes the field plain text.
                fields.append(self.quote + self._escaped.sub(r"\1", written) + closing + gap + rest)
            else:
                fields.append(self._escaped.sub(r"\1", written) + closing[1:])
            if not more:
                after_line_break = record[found.end() :].strip()
                return [*fields, after_line_break] if after_line_break else fields
        return fields
