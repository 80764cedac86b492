"""What `variant_casts` does for one row, done for a column. Each marks the rows that it leaves."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace import datatypes as dt
from tailrace.datatypes import STRING, Field, Type
from tailrace.formats.by_column import array_of, decimals_of
from tailrace.formats.variant import layout
from tailrace.formats.variant.columns import Places, Scalars
from tailrace.formats.variant.paths import steps_of
from tailrace.formats.variant.read_kernels import AN_ARRAY, AN_OBJECT
from tailrace.formats.variant.walk_kernels import BARE, JSON

_POWERS = 10 ** np.arange(19)
_EXACT_POWERS = np.array([float(10**n) for n in range(23)])
_MOMENTS = {layout.DATE: dt.DATE, layout.TIMESTAMP: dt.TIMESTAMP}
_MOMENTS |= {layout.TIMESTAMP_NTZ: dt.TIMESTAMP_NTZ}


def as_json(zone: str, variants: pa.Array, odd: np.ndarray) -> pa.Array:
    return Places.at(variants, (), odd).text(JSON, odd)


def is_valid(variants: pa.Array, odd: np.ndarray) -> pa.Array:
    """The kernels take no damaged row."""
    return pc.if_else(as_json("UTC", variants, odd).is_valid(), True, None)


def as_string(zone: str, path: str, variants: pa.Array, odd: np.ndarray) -> pa.Array:
    places = Places.at(variants, steps_of(path), odd)
    kinds, numbers, _ = places.scalars(odd)
    if (is_double := kinds == layout.DOUBLE).any():  # JSON has NaN and infinities in quotes.
        odd |= is_double & ~np.isfinite(numbers.view(np.float64))
    return places.only(kinds != layout.NULL).text(BARE, odd)


def part(path: str, variants: pa.Array, odd: np.ndarray) -> pa.Array:
    return Places.at(variants, steps_of(path), odd).variants(odd)


def members(
    target: Type, lenient: bool, path: str, variants: pa.Array, odd: np.ndarray
) -> pa.Array:
    places = Places.at(variants, steps_of(path), odd)
    kinds = places.scalars(odd).kinds
    fits = kinds == (AN_ARRAY if target.kind == "array" else AN_OBJECT)
    odd |= ~fits & (kinds != layout.NULL)
    places, kind = places.only(fits), opened(target).internal()
    if target.kind == "struct":
        fields = [places.along((field.name,), odd).variants(odd) for field in target.fields]
        return array_of(kind, fits, children=fields)
    offsets, keys, items = places.members(odd)
    if target.kind == "map":
        items = pa.StructArray.from_arrays([keys.fill_null(""), items], type=kind.field(0).type)
    return array_of(kind, fits, offsets, children=[items])


def opened(target: Type) -> Type:
    """The type with a VARIANT for each member."""
    fields = [Field(f.name, dt.VARIANT) for f in target.fields]
    if target.kind == "map":  # Its keys are strings already.
        fields[0] = target.fields[0]
    return Type(target.kind, fields=tuple(fields))


def exploded(variants: pa.Array, odd: np.ndarray) -> pa.Array:
    places = Places.at(variants, (), odd)
    offsets, keys, items = places.only(places.scalars(odd).kinds >= AN_OBJECT).members(odd)
    numbers = np.arange(len(items), dtype=np.int32) - np.repeat(offsets[:-1], np.diff(offsets))
    rows = pa.StructArray.from_arrays([numbers, keys, items], ["f0", "f1", "f2"])
    return array_of(pa.list_(rows.type), places.spans, offsets, children=[rows])


def held(
    target: Type,
    sources: tuple[Type, ...],
    zone: str,
    lenient: bool,
    path: str,
    variants: pa.Array,
    odd: np.ndarray,
) -> pa.Array:
    places = Places.at(variants, steps_of(path), odd)
    scalars = places.scalars(odd)
    is_present, shown = scalars.kinds != layout.NULL, pa.nulls(len(odd), pa.string())
    own, is_sure = _surely_cast(scalars, target)
    found = {} if own is None else {target: own}
    if (is_left := is_present & ~is_sure).any():
        left = scalars._replace(kinds=np.where(is_left, scalars.kinds, layout.NULL))
        for kind, values in _by_type(places, left, target, odd).items():
            found[kind] = pc.coalesce(found[kind], values) if kind in found else values
        if not lenient:
            shown = places.only(is_left).text(JSON, odd)
    fields = [
        found[kind] if kind in found else pa.nulls(len(odd), kind.internal()) for kind in sources
    ]
    fields.append(shown)
    kind = pa.struct({f"f{n}": field.type for n, field in enumerate(fields)})
    return array_of(kind, is_present, children=fields)


def _surely_cast(scalars: Scalars, target: Type) -> tuple[pa.Array | None, np.ndarray]:
    """The numbers and truths that need no rounding and cannot overflow, as the target type."""
    kinds, numbers, scales = scalars
    if target == dt.BOOLEAN:
        is_sure = (kinds == layout.TRUE) | (kinds == layout.FALSE)
        return array_of(pa.bool_(), is_sure, np.packbits(numbers, bitorder="little")), is_sure
    if target.is_integer:
        narrow = numbers.astype(f"i{target.arrow().byte_width}")
        is_sure = (kinds == layout.INT64) & (narrow == numbers)
        return array_of(target.arrow(), is_sure, narrow), is_sure
    is_exact = (kinds == layout.INT64) | (kinds == layout.DECIMAL16)
    if target == dt.DOUBLE:  # Dividing one exact double by another rounds just once.
        is_exact &= (np.abs(numbers) < 1 << 53) & (scales < len(_EXACT_POWERS))
        quotients = numbers / _EXACT_POWERS.take(scales, mode="clip")
        is_sure = is_exact | (kinds == layout.DOUBLE)
        doubles = np.where(is_exact, quotients, numbers.view(np.float64))
        return array_of(pa.float64(), is_sure, doubles), is_sure
    if target.kind == "decimal":
        shift = target.scale - scales.astype(np.int64)
        digits = min(target.precision, 18) - shift
        is_sure = is_exact & (shift >= 0) & (digits >= 0)
        is_sure &= np.abs(numbers) < _POWERS.take(digits, mode="clip")
        unscaled = numbers * _POWERS.take(shift, mode="clip")
        return decimals_of(target.arrow(), is_sure, unscaled), is_sure
    return None, np.zeros(len(kinds), bool)


def _by_type(
    places: Places, scalars: Scalars, target: Type, odd: np.ndarray
) -> dict[Type, pa.Array]:
    kinds, numbers, scales = scalars
    is_text, is_whole = kinds == layout.TEXT, kinds == layout.INT64
    is_truth, is_decimal = (
        (kinds == layout.TRUE) | (kinds == layout.FALSE),
        kinds == layout.DECIMAL16,
    )
    wholes = numbers
    if target.is_integer:
        divisors = _POWERS.take(scales, mode="clip")
        wholes = np.where(
            scales < len(_POWERS), np.sign(numbers) * (np.abs(numbers) // divisors), 0
        )
        is_whole |= is_decimal
    elif target.is_numeric:
        is_text |= is_decimal
    else:
        odd |= is_decimal
    found = {
        STRING: places.only(is_text).text(BARE, odd),
        dt.BIGINT: array_of(pa.int64(), is_whole, wholes),
        dt.DOUBLE: array_of(pa.float64(), kinds == layout.DOUBLE, numbers),
        dt.BOOLEAN: array_of(pa.bool_(), is_truth, np.packbits(numbers, bitorder="little")),
    }
    for code, kind in _MOMENTS.items():
        if (is_time := kinds == code).any():
            values = numbers.astype(np.int32) if kind == dt.DATE else numbers
            found[kind] = array_of(kind.internal(), is_time, values)
    return found
