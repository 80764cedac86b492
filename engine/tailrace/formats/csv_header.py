"""Finding a CSV file's header row and separator, by looking for the schema's column names."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from tailrace.errors import BadInput, excerpt
from tailrace.formats import lines
from tailrace.formats.csv_records import Splitter
from tailrace.formats.decoding import Request
from tailrace.spec.connectors.formats import CsvInput

HEAD_BYTES = 1 << 20
TITLE_LINES = 50


@dataclass(frozen=True)
class CsvLayout:
    splitter: Splitter
    width: int
    columns: list[int]
    """Where each requested field is."""
    data_start: int = 0
    """The byte after the header."""
    header_lines: int = 0
    padded: bool = False
    """Whether the header has a space after each separator. If so, such spaces in rows are
    padding."""


@dataclass(frozen=True)
class Row:
    splitter: Splitter
    text: bytes
    fields: list[str]
    end: int


def splitters(options: CsvInput) -> list[Splitter]:
    usual = "," if options.by_position or not options.header else ",;\t|"
    signs = options.quote + options.escape + options.comment
    return [Splitter(each, options) for each in options.separator or usual if each not in signs]


def first_rows(head: bytes, splitter: Splitter) -> Iterator[Row]:
    body = head.removeprefix(codecs.BOM_UTF8)
    for match in splitter.records(body + b"\n"):
        if not splitter.is_skipped(match[0]):
            end = min(match.end(), len(body)) + len(head) - len(body)
            yield Row(splitter, match[0], splitter.fields(match[0]), end)


def column_names(header: list[str]) -> list[str]:
    """As Spark names them: a column with no name, or with another's, gets its position."""
    counts = Counter(name.lower() for name in header)
    return [
        f"_c{n}" if not name else f"{name}{n}" if counts[name.lower()] > 1 else name
        for n, name in enumerate(header)
    ]


def by_position(request: Request) -> CsvLayout:
    places = {field: n for n, field in enumerate(request.schema)}
    splitter = Splitter(request.csv.separator or ",", request.csv, like_spark=request.permissive)
    return CsvLayout(splitter, len(request.schema), [places[field] for field in request.fields])


def by_header(head: bytes, request: Request, name: str) -> CsvLayout | None:
    """The layout of a file that starts with `head`, or None if it is blank."""
    declared = set() if request.csv.by_position else {_folded(f.name) for f in request.schema}
    found = (_best_row(head, splitter, declared) for splitter in splitters(request.csv))
    score, row = max(
        filter(None, found), key=lambda each: (each[0], len(each[1].fields)), default=(0, None)
    )
    if row is None:
        return None
    number, names = len(head[: row.end].splitlines()), row.fields
    if request.csv.by_position:
        return replace(by_position(request), data_start=row.end, header_lines=number)
    if not score and not lines.is_utf8(row.text):
        raise BadInput(f"Cannot read {name}: {lines.NOT_UTF8}.")
    exact = {each: n for n, each in enumerate(_stripped_names(row))}
    exact |= {each: n for n, each in enumerate(column_names(names))}
    folded, columns = list(map(_folded, names)), []
    for field in request.fields if score else request.schema:
        if field.name in exact:
            columns.append(exact[field.name])
        elif (count := folded.count(_folded(field.name))) == 1 or names.count(field.name) == 1:
            columns.append(
                folded.index(_folded(field.name)) if count == 1 else names.index(field.name)
            )
        else:
            raise BadInput(
                f"{name} has {count or 'no'} columns named {field.name} in its header, "
                f"{excerpt(row.text.strip(), 200)}. Make the schema and the header agree, or set "
                "csv.header to false if the file has no header row."
            )
    padded = 0 < row.text.count(f"{row.splitter.separator} ".encode()) == len(names) - 1
    return CsvLayout(row.splitter, len(names), columns, row.end, number, padded)


def _stripped_names(row: Row) -> list[str]:
    return column_names([name.strip() for name in row.fields])


def _best_row(head: bytes, splitter: Splitter, declared: set[str]) -> tuple[int, Row] | None:
    """The first row with the most declared names, and how many it has."""
    best = None
    for row in islice(first_rows(head, splitter), TITLE_LINES):
        score = len(declared & set(map(_folded, [*row.fields, *_stripped_names(row)])))
        if best is None or score > best[0]:
            best = score, row
        if score == len(declared):
            break
    return best


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
