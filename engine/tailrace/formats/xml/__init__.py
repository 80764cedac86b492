"""XML text as elements. A DOCTYPE is refused, so no entity is expanded and nothing is fetched."""

from typing import NamedTuple
from xml.parsers import expat

MAX_CHARS = 16 << 20
MAX_DEPTH = 200


class Element(NamedTuple):
    name: str
    """As it is written, with any prefix."""
    attributes: dict[str, str]
    content: list["Element | str"]


class Comment(str):
    """The text of a comment, or of a processing instruction if it has a target."""

    target = ""


def parse(text: str, *, may_go_on: bool = False) -> Element:
    """The root. Raises ValueError, with the reason."""
    content = parse_document(text, may_go_on=may_go_on).content
    return next(part for part in content if isinstance(part, Element))


def parse_document(text: str, *, may_go_on: bool = False, keeps_remarks: bool = False) -> Element:
    """An element without a name, which holds the root."""
    if len(text) > MAX_CHARS:
        raise ValueError(f"it has over {MAX_CHARS:,} characters")
    opened = [document := Element("", {}, [])]

    def start(name: str, attributes: dict[str, str]) -> None:
        if len(opened) > MAX_DEPTH:
            raise ValueError(f"it nests over {MAX_DEPTH} levels deep")
        opened[-1].content.append(element := Element(name, attributes, []))
        opened.append(element)

    def remark(target: str, piece: str) -> None:
        opened[-1].content.append(made := Comment(piece))
        made.target = target

    def refuse(*_: object) -> None:
        raise ValueError("it has a DOCTYPE")

    parser = expat.ParserCreate()
    parser.buffer_size, parser.buffer_text = 4 * len(text) + 1, True  # So that no text is split.
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = start, refuse
    parser.EndElementHandler = lambda _: opened.pop()
    parser.CharacterDataHandler = lambda piece: opened[-1].content.append(piece)
    if keeps_remarks:
        parser.CommentHandler = lambda piece: remark("", piece)
        parser.ProcessingInstructionHandler = remark
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        if not (may_go_on and document.content and len(opened) == 1):
            raise ValueError(str(error)) from None
    return document
