"""The changes of type that schema evolution makes, in a table that allows them."""

from tailrace import datatypes as dt
from tailrace.datatypes import Type

_CHAINS = (("tinyint", "smallint", "int", "bigint"), ("float", "double"), ("date", "timestamp_ntz"))


def widened(kind: Type, given: Type) -> Type:
    """For a column of one plain type that is given values of another."""
    if kind.kind == given.kind == "decimal":
        scale = max(kind.scale, given.scale)
        digits = scale + max(each.precision - each.scale for each in (kind, given))
        return dt.decimal(digits, scale) if digits <= dt.MAX_PRECISION else kind
    later = (chain[chain.index(kind.kind) :] for chain in _CHAINS if kind.kind in chain)
    return given if given.kind in next(later, ()) else kind
