"""Paths into a tree, and the changes that may be made there. Each changes the tree in place."""

import re
from functools import lru_cache
from typing import Any

from tailrace.errors import QueryError, excerpt
from tailrace.formats.variant import MAX_BYTES, MAX_DEPTH, VariantTooLarge

Steps = tuple[str | int, ...]
_STEP = re.compile(r"""\.([^.\[]+)|\['([^']*)'\]|\["([^"]*)"\]|\[([0-9]{1,10})\]""")


class PathMismatch(QueryError):
    """What the try_ functions give null for."""


@lru_cache(1024)
def steps_of(path: str, may_be_root: bool = True) -> Steps:
    found = list(_STEP.finditer(path))
    if "$" + "".join(step[0] for step in found) != path or not (found or may_be_root):
        raise QueryError(
            f"[INVALID_VARIANT_PATH] {excerpt(path)} is not a path into a VARIANT. Write it like "
            "$.name[0] or $['name']."
        )
    return tuple(int(step[4]) if step[4] else step[1] or step[2] or step[3] or "" for step in found)


def _has(tree: Any, step: str | int) -> bool:
    if not isinstance(tree, dict if isinstance(step, str) else list):
        wanted = "an object" if isinstance(step, str) else "an array"
        raise PathMismatch(
            f"[VARIANT_PATH_TYPE_MISMATCH] The path needs {wanted} where the VARIANT has something "
            "else. Use the function's try_ form to get null instead."
        )
    return step in tree if isinstance(step, str) else step < len(tree)


def _reach(tree: Any, steps: Steps) -> tuple[Any, Steps]:
    """The deepest value on the path, and the steps that are left."""
    for taken, step in enumerate(steps):
        if not _has(tree, step):
            return tree, steps[taken:]
        tree = tree[step]
    return tree, ()


def _create(parent: Any, steps: Steps, value: Any) -> None:
    if len(steps) > MAX_DEPTH or sum(s for s in steps if isinstance(s, int)) > MAX_BYTES // 4:
        raise VariantTooLarge
    for step in reversed(steps[1:]):
        value = {step: value} if isinstance(step, str) else [None] * step + [value]
    if isinstance(steps[0], str):
        parent[steps[0]] = value
    else:
        parent += [None] * (steps[0] - len(parent)) + [value]


def put(tree: Any, steps: Steps, value: Any, may_create: bool) -> None:
    parent, left = _reach(tree, steps[:-1])
    if not left and _has(parent, steps[-1]):
        parent[steps[-1]] = value
    elif may_create:
        _create(parent, left + steps[-1:], value)


def insert(tree: Any, steps: Steps, value: Any) -> None:
    parent, left = _reach(tree, steps[:-1])
    if left or not _has(parent, last := steps[-1]):
        _create(parent, left + steps[-1:], value)
    elif isinstance(last, int):
        parent.insert(last, value)
    else:
        raise PathMismatch(f"[VARIANT_DUPLICATE_KEY] {excerpt(last)} exists. Use variant_set.")


def append(tree: Any, steps: Steps, value: Any) -> None:
    array, left = _reach(tree, steps)
    if not left:
        _has(array, 0)
        array.append(value)


def delete(tree: Any, steps: Steps) -> None:
    try:
        parent, left = _reach(tree, steps[:-1])
        if not left and _has(parent, steps[-1]):
            del parent[steps[-1]]
    except PathMismatch:
        pass


def without_nulls(tree: Any, in_arrays: bool) -> Any:
    if isinstance(tree, dict):
        return {k: without_nulls(v, in_arrays) for k, v in tree.items() if v is not None}
    if isinstance(tree, list):
        return [without_nulls(v, in_arrays) for v in tree if v is not None or not in_arrays]
    return tree
