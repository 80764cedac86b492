"""ROLLUP, CUBE and GROUPING SETS, written out as sets of keys."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, islice

from sqlglot import exp

from tailrace.errors import QueryError

MAX_GROUPING_SETS = 4096
_Subtotals = exp.Rollup | exp.Cube | exp.GroupingSets
_Keys = frozenset[int]


def grouping_sets(group: exp.Group, index_of: Callable[[exp.Expr], int]) -> list[_Keys] | None:
    """Each grouping set as the indexes of its keys. None for a plain GROUP BY."""

    def sets_of(node: exp.Expr) -> list[_Keys]:
        if isinstance(node, _Subtotals):
            return _limited(_combined(node, _limited(chain(*map(sets_of, node.expressions)))))
        return [frozenset(map(index_of, node.expressions if type(node) is exp.Tuple else [node]))]

    for suffix in ("rollup", "cube", "grouping_sets"):
        for trailing in group.args.get(suffix) or []:
            plain = [frozenset([index_of(key)]) for key in group.expressions]
            return (
                sets_of(trailing) if trailing.expressions else _limited(_combined(trailing, plain))
            )
    if not any(isinstance(element, _Subtotals) for element in group.expressions):
        return None
    sets = [_Keys()]
    for element in group.expressions:
        own = sets_of(element) if isinstance(element, _Subtotals) else [_Keys([index_of(element)])]
        sets = _limited(each | choice for each in sets for choice in own)
    return sets


def _combined(kind: exp.Expr, members: list[_Keys]) -> Iterator[_Keys]:
    if isinstance(kind, exp.GroupingSets):
        yield from members
        return
    for size in range(len(members) + 1):
        choices = combinations(members, size) if isinstance(kind, exp.Cube) else [members[:size]]
        yield from (_Keys().union(*choice) for choice in choices)


def _limited(sets: Iterable[_Keys]) -> list[_Keys]:
    if len(taken := list(islice(sets, MAX_GROUPING_SETS + 1))) > MAX_GROUPING_SETS:
        raise QueryError(f"there are over {MAX_GROUPING_SETS} grouping sets. Remove some.")
    return taken
