"""Tables that change at random, and a query that is kept up to date over them."""

from collections import Counter
from contextlib import ExitStack

import duckdb
import pyarrow as pa

from tests.support.local import Project, running

SCHEMA = "id INT, g INT, v INT, s STRING, x DOUBLE"
_COLUMNS = pa.schema(
    {"id": pa.int32(), "g": pa.int32(), "v": pa.int32(), "s": pa.string(), "x": pa.float64()}
)


def random_row(rng, key):
    def maybe(value):
        return None if rng.random() < 0.15 else value

    return {
        "id": key,
        "g": maybe(rng.randrange(4)),
        "v": maybe(rng.randrange(-3, 9)),
        "s": maybe(rng.choice("abc")),
        "x": maybe(rng.randrange(-40, 40) / 8),
    }


class Tables:
    """`a` and `b` have the primary key id, `e` only grows, and `d` is static."""

    def __init__(self, folder, rng):
        self.project, self._rng = Project(folder), rng
        self.rows = {name: {} for name in "abed"}
        for name in self.rows:
            (folder / name).mkdir()
        self._add("d", 5)

    def spec(self, sql, **options):
        def entry(name, **more):
            return {"name": name, "files": {"path": str(self.project.root / name)}, **more}

        keyed = {"schema": f"{SCHEMA}, __deleted BOOLEAN", "primaryKey": ["id"]}
        sources = [entry("a", **keyed), entry("b", **keyed), entry("e", schema=SCHEMA)]
        tables = [entry("d", schema=SCHEMA)]
        return self.project.spec(sources, sql, tables=tables, outputMode="changes", **options)

    def change(self, names="abe", most=8):
        for name in names:
            self._add(name, self._rng.randint(1, most))

    def _add(self, name, count):
        rows, events = self.rows[name], []
        for _ in range(count):
            is_keyed = name in "ab"
            key = self._rng.randrange(12) if is_keyed else len(rows)
            if is_keyed and self._rng.random() < 0.35:
                rows.pop(key, None)
                events.append({"id": key, "__deleted": True})
            else:
                rows[key] = random_row(self._rng, key)
                events.append(rows[key])
        self.project.add(events, folder=self.project.root / name)

    def answer(self, sql):
        """DuckDB's, over the tables as they are now."""
        with duckdb.connect(config={"threads": 1}) as database:
            database.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")
            for name, rows in self.rows.items():
                database.register(name, pa.Table.from_pylist(list(rows.values()), _COLUMNS))
            return counted(database.sql(sql).fetchall())


def counted(rows):
    def plain(value):
        if isinstance(value, list):
            return tuple(map(plain, value))
        return round(value, 9) if isinstance(value, float) else value

    return Counter(tuple(map(plain, row)) for row in rows)


def rows_of(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def check_against_batch(tables, rng, sql, in_duckdb=None, steps=6, on_restart=None):
    """The query is restarted now and then, with another number of executors."""
    with ExitStack() as stack:
        for step in range(steps):
            tables.change("abe" if step == 0 else rng.sample("abe", rng.randint(1, 3)))
            if step == 0 or rng.random() < 0.2:
                stack.close()
                if on_restart:
                    on_restart()
                if step:
                    tables.change(most=2)  # A restart shows the result with its next batch.
                query = stack.enter_context(running(tables.spec(sql), rng.randint(1, 3)))
            assert counted(rows_of(query.drain().table())) == tables.answer(in_duckdb or sql), step
