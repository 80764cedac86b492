"""Finds where a rotation has moved the previous content of a local file."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tailrace.connectors.files import compression, content, rotation
from tailrace.connectors.files.listing import FileSet, is_visible
from tailrace.connectors.files.marks import Mark, is_backup, is_named_as_log
from tailrace.errors import QueryError
from tailrace.storage import FileStatus

_MOST_FOLDERS, _MOST_NAMES = 64, 20_000


class Predecessor(NamedTuple):
    is_found: bool = False
    is_rotated: bool = False
    """False for what may just be a backup, or the file that this one was copied from."""
    unread: str | None = None
    """The path of a rotated file with unread lines that is outside the source's reach."""


def find(files: FileSet, mark: Mark) -> Predecessor:
    related = [
        each for each in _related_files(files, mark) if each.modified_s >= mark.modified_s - 1
    ]
    for entry in related:
        path = os.path.normpath(f"{files.store.url}/{entry.key}")
        is_beside = posixpath.dirname(entry.key) == posixpath.dirname(mark.key)
        if entry.key.lower().endswith(compression.OTHER_ENDINGS):
            if is_beside and entry.modified_s >= mark.modified_s:
                return Predecessor(is_found=True, unread=path)
        elif _holds(files, entry, mark):
            if is_beside or files.has(entry.key):
                return Predecessor(is_found=True, is_rotated=True)
            unread = path if _has_more(files, entry, mark, related) else None
            return Predecessor(True, entry.identity == mark.identity, unread)
    return Predecessor()


def _has_more(files: FileSet, copy: FileStatus, mark: Mark, related: list[FileStatus]) -> bool:
    """Whether the copy goes on after the mark, or a log was rotated there once more."""
    text, folder = rotation.text_of(files.store, copy), posixpath.dirname(copy.key)
    others = (
        each for each in related if posixpath.dirname(each.key) == folder and each is not copy
    )
    has_successor = any(each.modified_s >= copy.modified_s for each in others)
    return not text or text.length > mark.offset or (has_successor and is_named_as_log(mark.key))


def _holds(files: FileSet, entry: FileStatus, mark: Mark) -> bool:
    """Whether the file is the marked one, or a shorter copy made just before truncation."""
    with suppress(QueryError, FileNotFoundError):
        if content.has_prefix(files.store, entry.key, mark):
            return True
        text = rotation.text_of(files.store, entry)
        if text and text.length < mark.offset and entry.modified_s <= mark.modified_s:
            first = content.first_lines(*text)
            return bool(first) and mark.first_lines.startswith(first)
    return False


def _related_files(files: FileSet, mark: Mark) -> Iterator[FileStatus]:
    """Files that have the mark's identity, or are named after its file."""
    root, name = files.store.url, posixpath.basename(mark.key)
    for folder in islice(_folders_near(Path(root, mark.key).parent), _MOST_FOLDERS):
        for child in _children(folder):
            stems = (child.name, child.name.rpartition(".")[0])  # Whatever it is compressed with.
            is_named = child.name.startswith(name.partition(".")[0]) and any(
                name in (stem, *(log.key for log in rotation.logs_named_by(stem))) for stem in stems
            )
            if (is_named or str(child.inode()) == mark.identity) and not is_backup(child.name):
                key = os.path.relpath(child.path, root)
                with suppress(QueryError):
                    if key != mark.key and is_visible(child.name) and (e := files.store.stat(key)):
                        yield e


def _folders_near(home: Path) -> Iterator[Path]:
    """The folder itself, its children, its parent and its siblings."""
    for base in (home, home.parent):
        yield base
        folders = (Path(each.path) for each in _children(base) if each.is_dir())
        yield from (folder for folder in folders if folder != home)


def _children(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as children:
        return list(islice(children, _MOST_NAMES))
    return []
