"""XPath 1.0. As in Spark, a name matches whatever its prefix or namespace."""

import math
import re
import threading
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from tailrace import datatypes as dt
from tailrace.errors import QueryError, excerpt, requires_extra
from tailrace.expressions.functions.binary import only_text
from tailrace.expressions.functions.registry import constant, function, row_by_row
from tailrace.expressions.tree import Expr, call, literal
from tailrace.formats import xml

_NUMBER = re.compile(r"\s*-?([0-9]+\.?[0-9]*|\.[0-9]+)\s*")


def _etree() -> Any:
    with requires_extra("xml"):
        from lxml import etree  # type: ignore[import-untyped]
    return etree


@lru_cache(256)
def _evaluator(path: str) -> Callable[[Any], tuple[Any, str]]:
    """It gives the path's value, and that as text. lxml would start at the root element and not
    at the document, so the path is evaluated in a test of the document."""
    _etree().XPath(path)  # Checked alone, so that it cannot close the brackets around it.
    kept = threading.local()
    extensions = {(None, "keep"): lambda _, *values: setattr(kept, "values", values)}
    test = _etree().XPath(
        f"/self::node()[keep({path}, string({path}))]", extensions=extensions, regexp=False
    )

    def evaluate(root: Any) -> tuple[Any, str]:
        test(root)
        value, text = kept.values
        return value, text

    return evaluate


def _build(builder: Any, element: xml.Element) -> None:
    name = element.name.rpartition(":")[2]
    own = ((k, v) for k, v in element.attributes.items() if k.partition(":")[0] != "xmlns")
    builder.start(name, {key.rpartition(":")[2]: value for key, value in own})
    for part in element.content:
        if isinstance(part, xml.Element):
            _build(builder, part)
        elif not isinstance(part, xml.Comment):
            builder.data(part)
        elif part.target:
            builder.pi(part.target, part)
        else:
            builder.comment(part)
    builder.end(name)


def _root(text: str) -> Any:
    """lxml's root element, with any comments and processing instructions beside it."""
    etree, content = _etree(), xml.parse_document(text, keeps_remarks=True).content
    element = next(part for part in content if isinstance(part, xml.Element))
    _build(builder := etree.TreeBuilder(), element)
    root, at = builder.close(), content.index(element)
    for add, parts in ((root.addprevious, content[:at]), (root.addnext, content[:at:-1])):
        for part in parts:
            assert isinstance(part, xml.Comment)
            add(etree.PI(part.target, part) if part.target else etree.Comment(part))
    return root


def _evaluated(finish: Callable[[Any, str], Any], path: str, text: str) -> Any:
    try:
        return finish(*_evaluator(path)(_root(text)))
    except (ValueError, _etree().XPathError) as error:
        raise QueryError(
            f"[INVALID_XML] {excerpt(path)} cannot be evaluated on {excerpt(text)}: {error}."
        ) from None


def _nodes(value: Any, _text: str) -> list[str | None]:
    if not isinstance(value, list):
        raise ValueError("it gives no nodes. Use xpath_string")
    return list(map(_node_value, value))


def _node_value(node: Any) -> str | None:
    """As in Java's DOM, an element has none."""
    if isinstance(node, str):
        return str(node)
    is_remark = getattr(node, "tag", None) in (_etree().Comment, _etree().ProcessingInstruction)
    return (node.text or "") if is_remark else None


def _text(value: Any, text: str) -> str:
    is_number = isinstance(value, float) and math.isfinite(value)
    return f"{Decimal(repr(value + 0)).normalize():f}" if is_number else text


def _truth(value: Any, _text: str) -> bool:
    return bool(value) and value == value


def _number(value: Any, text: str) -> float:
    if isinstance(value, float | bool):
        return float(value)
    return float(text) if _NUMBER.fullmatch(text) else math.nan


def _whole(bits: int, value: Any, text: str) -> int:
    """As Java narrows a double: to the nearest INT or BIGINT, and then to the low bits."""
    limit, half = 1 << max(bits, 32) - 1, 1 << bits - 1
    number = 0 if math.isnan(exact := _number(value, text)) else max(min(exact, limit - 1), -limit)
    return (int(number) + half) % (2 * half) - half


def _xpath(result: dt.Type, finish: Callable[[Any, str], Any], text: Expr, path: Expr) -> Expr:
    if not (written := path.type != dt.VOID and constant(path, str, "the path")):
        return literal(None, result)
    _evaluated(finish, written, "<a/>")
    present = call(dt.STRING, "nullif($0, '')", only_text(text))
    return row_by_row(result, _evaluated, present, given=(finish, written), note="XPath")


for _names, _result, _finish in [
    ("xpath", dt.array_of(dt.STRING), _nodes),
    ("xpath_string", dt.STRING, _text),
    ("xpath_boolean", dt.BOOLEAN, _truth),
    ("xpath_double xpath_number", dt.DOUBLE, _number),
    ("xpath_float", dt.FLOAT, _number),
    ("xpath_short", dt.SMALLINT, partial(_whole, 16)),
    ("xpath_int", dt.INT, partial(_whole, 32)),
    ("xpath_long", dt.BIGINT, partial(_whole, 64)),
]:
    function(_names)(partial(_xpath, _result, _finish))  # type: ignore[arg-type]
