"""Expressions as trees of named operations, which checkpoints record."""

import json

import pytest
from tailrace import datatypes as dt
from tailrace.datatypes.terms import DIGEST, Term
from tailrace.expressions.tree import Column, Spelling
from tailrace.planner.logical import nodes
from tailrace.sql.planner import Planner
from tailrace.sql.scope import Relation
from tailrace.sql.syntax import SqlText


def table():
    kinds = {"n": dt.INT, "s": dt.STRING}
    columns = (
        Column(type=t, name=n, spelling=Spelling.of_column("t", n)) for n, t in kinds.items()
    )
    return Relation.of(nodes.Scan(table="t", stream=False, fields=dict(enumerate(columns))))


def term_of(sql):
    text = SqlText("sql", sql)
    return Planner(text, {"t": table}).plan(text.query()).columns[0].spelling.term


def test_aliases_and_implicit_casts_do_not_appear():
    term = term_of("SELECT upper(x) || y FROM (SELECT n AS x, 'a' AS y FROM t)")
    upper = Term("upper", (Term.column("t.n"),))
    assert term == Term("concat", (upper, Term.literal("'a'")))
    assert Term.from_json(json.loads(json.dumps(term.to_json()))) == term


def test_a_term_that_doubles_at_each_step_stays_small():
    def doubled(start):
        return term_of("SELECT n + n AS n FROM (" * 40 + f"SELECT {start} AS n FROM t" + ")" * 40)

    term = doubled("n")
    assert DIGEST in (recorded := json.dumps(term.to_json()))
    assert len(recorded) < 50_000
    assert set(term.columns()) == {"t.n"}
    assert term == doubled("n") != doubled("n + 1")


@pytest.mark.parametrize("function", ["aes_encrypt", "aes_decrypt", "try_aes_decrypt"])
def test_a_key_is_left_out(function):
    term = term_of(f"SELECT hex({function}(s, 'sixteen byte key')) FROM t")
    assert term.columns() == ["t.s"]
    assert "sixteen" not in json.dumps(term.to_json())
