"""Digests of a job's output, which ignore the order of rows and can be compared later."""

import math

import duckdb

_FLOAT_TOLERANCE = 1e-9
_BUCKETS = 256


def digest(job, output):
    """`output` is a list of Parquet files, or an Arrow table. Exact columns are hashed, singly and
    together. The others are summed, in buckets that the exact ones choose."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        read = database.read_parquet if isinstance(output, list) else database.from_arrow
        rows = read(output).query("output", job.answer)
        types = dict(zip(rows.columns, map(str, rows.types), strict=True))
        inexact = [n for n, kind in types.items() if n in job.sketches or kind == "DOUBLE"]
        exact = {n: f'hash("{n}" IS NULL)' if n in inexact else f'hash("{n}")' for n in types}
        row = f"hash({', '.join(exact.values())})"
        sums = [f"sum({each})" for each in [row, *exact.values()]]
        sums += [f'coalesce(fsum("{name}"), 0)' for name in inexact]
        buckets = rows.query(
            "answer",
            f"SELECT count(*), {', '.join(sums)} FROM answer "
            f"GROUP BY {row} % {_BUCKETS} ORDER BY {row} % {_BUCKETS}",
        ).fetchall()
    counts, whole, *columns = list(zip(*buckets, strict=True)) or [()] * (len(sums) + 1)
    return {
        "rows": sum(counts),
        "types": types,
        "hash": sum(whole),
        "hashes": dict(zip(types, map(sum, columns), strict=False)),
        "sums": dict(zip(inexact, columns[len(types) :], strict=True)),
    }


def difference(job, ours, theirs):
    """In words, or None."""
    for part in ("rows", "types"):
        if ours[part] != theirs[part]:
            return f"the {part} differ: {ours[part]} and {theirs[part]}"
    names = [name for name, each in ours["hashes"].items() if each != theirs["hashes"][name]]
    if not names and ours["hash"] != theirs["hash"]:
        return "the same values are in different rows"
    names = names or [
        name
        for name, sums in ours["sums"].items()
        if not _close(sums, theirs["sums"][name], job.sketches.get(name, _FLOAT_TOLERANCE))
    ]
    return f"the values of {', '.join(names)} differ" if names else None


def _close(ours, theirs, tolerance):
    return all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(ours, theirs, strict=True))
