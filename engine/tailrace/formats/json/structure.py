"""The brackets of JSON text, found without parsing it."""

import numpy as np

MAX_DEPTH = 200
TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"
_QUOTE, _NEWLINE = b'"\n'
_PIECE_BYTES = 1 << 20


class BracketScanner:
    """Takes a text piece by piece. A string ends with its line, so a lost quote spoils little."""

    def __init__(self, opening: bytes, closing: bytes) -> None:
        self._steps = np.zeros(256, np.int8)
        self._steps[list(opening)], self._steps[list(closing)] = 1, -1
        self._is_mark = self._steps != 0
        self._is_mark[[_QUOTE, _NEWLINE]] = True
        self._in_string = self._escaped = False

    def brackets(self, piece: bytes) -> tuple[np.ndarray, np.ndarray]:
        """The offsets of brackets outside strings, and 1 or -1 for opening or closing."""
        if self._escaped and piece[:1] in (b'"', b"\\"):
            piece = b"_" + piece[1:]
        piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = piece.endswith(b"\\")
        data = np.frombuffer(piece, np.uint8)
        places = np.flatnonzero(self._is_mark[data])
        marks = data[places]
        quotes = np.cumsum(marks == _QUOTE) + self._in_string
        inside = (quotes - np.maximum.accumulate(np.where(marks == _NEWLINE, quotes, 0))) & 1
        self._in_string = bool(inside[-1]) if len(inside) else self._in_string
        steps = self._steps[marks]
        kept = (steps != 0) & (inside == 0)
        return places[kept], steps[kept]


def is_too_deep(text: bytes) -> bool:
    """For one record, or for lines of valid JSON."""
    if len(text) <= MAX_DEPTH or text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return False
    scanner, depth = BracketScanner(b"[{", b"]}"), 0
    for at in range(0, len(text), _PIECE_BYTES):
        steps = scanner.brackets(text[at : at + _PIECE_BYTES])[1]
        if depth + np.cumsum(steps).max(initial=0) > MAX_DEPTH:
            return True
        depth += int(steps.sum())
    return False
