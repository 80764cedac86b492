"""Rows as the text that `show` and the console sink print."""

import html
from functools import partial

import pyarrow as pa
from rich.cells import cell_len

from tailrace.expressions.to_text import as_shown
from tailrace.monitor.text import printable
from tailrace.planner.logical import nodes

_LEAST_WIDTH = 3
_CONSOLE_WIDTH = 20
_ESCAPES = str.maketrans({"\a": r"\a", "\b": r"\b", "\f": r"\f", "\v": r"\v"})


def as_cells(plan: nodes.Node) -> nodes.Node:
    return nodes.project(plan, [nodes.NamedExpr.named(as_shown(c), c.name) for c in plan.columns])


def show_string(
    cells: pa.Table, most: int, truncate: int, *, vertical: bool, has_more: bool
) -> str:
    names = [printable(name.translate(_ESCAPES)) for name in cells.column_names]
    columns = _first(cells, most, truncate)
    text = (_as_records if vertical else _as_table)(names, columns, truncate)
    if not (names or vertical):
        text = "++\n||\n++\n" + "||\n" * min(most, cells.num_rows) + "++\n"
    return text + _footer(most) if has_more else text


def console_text(cells: pa.Table, most: int, truncates: bool, total: int) -> str:
    return show_string(
        cells, most, _CONSOLE_WIDTH if truncates else 0, vertical=False, has_more=total > most
    )


def as_html(cells: pa.Table, most: int, truncate: int, *, has_more: bool) -> str:
    columns = _first(cells, most, truncate)
    rows = [("th", tuple(cells.column_names)), *(("td", row) for row in zip(*columns, strict=True))]
    lines = ("".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in row) for tag, row in rows)
    table = "".join(f"<tr>{line}</tr>\n" for line in lines)
    end = f"{_footer(most)}\n" if has_more else ""
    return f"<table border='1'>\n{table}</table>\n{end}"


def _first(cells: pa.Table, most: int, truncate: int) -> list[list[str]]:
    return [[_cut(text, truncate) for text in c.to_pylist()[:most]] for c in cells.columns]


def _footer(most: int) -> str:
    return f"only showing top {most} row{'' if most == 1 else 's'}"


def _cut(text: str, truncate: int) -> str:
    text = printable(text.translate(_ESCAPES))
    if not 0 < truncate < len(text):
        return text
    return text[:truncate] if truncate < 4 else f"{text[: truncate - 3]}..."


def _padded(text: str, width: int, *, right: bool = False) -> str:
    gap = " " * (width - cell_len(text))
    return gap + text if right else text + gap


def _width(texts: list[str]) -> int:
    return max([_LEAST_WIDTH, *map(cell_len, texts)])


def _as_table(names: list[str], columns: list[list[str]], truncate: int) -> str:
    columns = [[name, *column] for name, column in zip(names, columns, strict=True)]
    widths = list(map(_width, columns))
    rule = f"+{'+'.join('-' * width for width in widths)}+\n"
    pad = partial(_padded, right=truncate > 0)
    lines = [f"|{'|'.join(map(pad, row, widths))}|\n" for row in zip(*columns, strict=True)]
    return "".join([rule, *lines[:1], rule, *lines[1:], rule])


def _as_records(names: list[str], columns: list[list[str]], truncate: int) -> str:
    left, right = _width(names), _width([text for column in columns for text in column])
    lines = []
    for number, row in enumerate(zip(*columns, strict=True)):
        lines.append(f"-RECORD {number}".ljust(left + right + 5, "-"))
        pairs = zip(names, row, strict=True)
        lines += [f" {_padded(name, left)} | {_padded(text, right)} " for name, text in pairs]
    return "".join(f"{line}\n" for line in lines) or "(0 rows)"
