"""Random queries that Spark's SQL and DuckDB's read alike. Their columns are p, q and r."""

_JOINS = ["", "LEFT", "RIGHT", "FULL"]
_SCALARS = ["count(*)", "sum(y.q)", "max(y.r)", "min(y.q + x.q)", "count(DISTINCT y.r)"]
_AGGREGATES = ["count(*)", "count(q)", "sum(r)", "min(q)", "max(r)", "count(DISTINCT r)"]
_AGGREGATES += ["sum(DISTINCT q)", "bit_xor(r)", "max(q) FILTER (WHERE r > 1)"]
_MATCHES = ["x.p = y.p", "x.p = y.q AND x.r < y.r", "x.q IS NOT DISTINCT FROM y.q", "x.p < y.p"]
_MATCHES += ["x.p = y.p AND y.q > 1", "x.r = y.r AND x.p = y.p", "x.p = y.p AND x.q <> 2"]
_WINDOWS = ["rank() OVER (PARTITION BY p ORDER BY q)", "dense_rank() OVER (ORDER BY q DESC, p)"]
_WINDOWS += ["row_number() OVER (PARTITION BY p ORDER BY q DESC)", "sum(r) OVER (PARTITION BY p)"]
_WINDOWS += ["max(r) OVER (PARTITION BY q ORDER BY p)"]


def query(rng, depth):
    if depth == 0:
        return f"SELECT g AS p, v AS q, id % 5 AS r FROM {rng.choice('aabbeed')}"
    x, y = (f"({query(rng, depth - 1 if n == 0 else rng.randrange(depth))})" for n in range(2))
    one, match = rng.choice, rng.choice(_MATCHES)
    forms = [
        f"SELECT q AS p, (p + r) % 4 AS q, r FROM {x} x WHERE {one(['q > 1', 'p IS NOT NULL'])}",
        f"SELECT p, {one(_AGGREGATES)} AS q, {one(_AGGREGATES)} AS r FROM {x} x GROUP BY p",
        f"SELECT count(*) AS p, {one(_AGGREGATES)} AS q, {one(_AGGREGATES)} AS r FROM {x} x",
        f"SELECT DISTINCT p, q % 2 AS q, 1 AS r FROM {x} x",
        f"SELECT x.p, y.q, x.r FROM {x} x {one(_JOINS)} JOIN {y} y ON {match}",
        f"SELECT * FROM {x} x {one(['SEMI', 'ANTI'])} JOIN {y} y ON {match}",
        f"SELECT * FROM {x} x WHERE {one(['', 'NOT', 'x.q > 5 OR'])} EXISTS "
        f"(SELECT 1 FROM {y} y WHERE {match})",
        f"SELECT * FROM {x} x WHERE q {one(['', 'NOT'])} IN "
        f"(SELECT y.r FROM {y} y WHERE {one([match, 'true'])})",
        f"SELECT p, q, (SELECT {one(_SCALARS)} FROM {y} y WHERE {match}) AS r FROM {x} x",
        f"{x} {one(['UNION ALL', 'UNION', 'EXCEPT', 'EXCEPT ALL', 'INTERSECT ALL'])} {y}",
        f"SELECT * FROM (SELECT p, q, {one(_WINDOWS)} AS r FROM {x} x) x "
        f"WHERE {one(['r <= 2', 'r = 1', 'true'])}",
        f"SELECT * FROM {x} x ORDER BY q DESC, r, p LIMIT {rng.randint(1, 6)}",
    ]
    return one(forms)
