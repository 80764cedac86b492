"""Text as sentences of words, where Java's BreakIterator breaks it."""

import re
import unicodedata
from itertools import pairwise

from tailrace import datatypes as dt
from tailrace.errors import QueryError, excerpt
from tailrace.expressions.coercion import coerce
from tailrace.expressions.functions.registry import function, row_by_row
from tailrace.expressions.tree import Expr

# The patterns match a text in which one character stands for each class of characters.
_BY_CATEGORY = {"Ll": "a", "L": "A", "N": "0", "Pd": "-", "Pc": "-", "Sc": "#", "Zs": " "}
_BY_CATEGORY |= {"Ps": "(", "Pi": "(", "Pe": ")", "Pf": ")"}
_BY_CHARACTER = {"'": "'", '"': "'", ".": ".", ",": ",", "!": "!", "?": "!", "#": "#"}
_BY_CHARACTER |= dict.fromkeys("%&¢‰", "%") | dict.fromkeys("\t\r\n\f", " ")
_SENTENCE_END = re.compile(
    r"![!.)']*+ *+|\.[.)']*(?: {2,}+(?![.!])| (?=[^a0.!, ])| ?(?=[(*#%'-]++[aA]))"
)
_ERRATIC = re.compile(r"\.[.)']*+ *+(?:[(*#%'-]++(?![aA])|(?<= )\))")
_WORD, _NUMBER = r"[aA]++(?:[-'.][aA]++)*+", r"0++(?:[',.]0++)*+"
_TOKEN = re.compile(rf"(?:[#.](?=0)|{_WORD}|(?=0))(?:{_NUMBER}{_WORD})*+(?:{_NUMBER}%?)?")


class _Classes(dict[int, str]):
    def __missing__(self, point: int) -> str:
        return self.setdefault(point, _class_of(chr(point)))


_CLASSES = _Classes()


@function("sentences", defaults=("", ""))
def sentences(text: Expr, language: Expr, country: Expr) -> Expr:
    """Only Thai has rules of its own, and its script is refused."""
    result = dt.array_of(dt.array_of(dt.STRING))
    return row_by_row(result, _sentences, coerce(text, dt.STRING), note="sentences")


def _sentences(text: str) -> list[list[str]]:
    classes = text.translate(_CLASSES)
    if odd := _ERRATIC.search(classes):  # Java breaks such text by no documented rule.
        raise _unsupported(text[odd.start() : odd.end()])
    ends = sorted({0, len(text), *(found.end() for found in _SENTENCE_END.finditer(classes))})
    return [
        [
            text[w.start() : w.end()]
            for w in _TOKEN.finditer(classes, start, end)
            if w[0][0] in "aA0"
        ]
        for start, end in pairwise(ends)
    ]


def _class_of(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] == "M" or category == "Cf" or (category == "Lo" and character > "\u05ff"):
        raise _unsupported(character)
    by_category = _BY_CATEGORY.get(category) or _BY_CATEGORY.get(category[0], "*")
    return _BY_CHARACTER.get(character, by_category)


def _unsupported(text: str) -> QueryError:
    return QueryError(f"[UNSUPPORTED_FEATURE] {excerpt(text)} is not supported in sentences.")
