"""Seeded expressions. Arguments are drawn until Tailrace's own type rules accept them."""

import random
import re
from functools import cache

from tailrace.datatypes.ddl import parse_schema
from tailrace.expressions.functions import FUNCTIONS, is_aggregate
from tailrace.expressions.tree import Column
from tailrace.sql.expressions import ExpressionResolver
from tailrace.sql.scope import Relation, ScopeColumn
from tailrace.sql.syntax import SqlText

from tests.answers.differential.pools import SPECIAL, TYPES, VALUES
from tests.answers.expressions import SCHEMA

_INFIX = ["+", "-", "*", "/", "%", "div", "&", "|", "^", "<<", ">>", ">>>", "||", "and", "or"]
_INFIX += ["=", "!=", "<", "<=", ">", ">=", "<=>"]
_SYNTAX = {
    **{symbol: [f"({{}} {symbol.upper()} {{}})"] for symbol in _INFIX},
    "~": ["(~ {})"],
    "[]": ["{}[{}]"],
    "not": ["(NOT {})"],
    "negative": ["(- {})", "negative({})"],
    "positive": ["(+ {})", "positive({})"],
    "in": ["({} IN ({}, {}))", "({} NOT IN ({}))"],
    "between": ["({} BETWEEN {} AND {})"],
    "like": ["({} LIKE {})", "like({}, {})"],
    "case": ["CASE WHEN {} THEN {} ELSE {} END", "CASE {} WHEN {} THEN {} END"],
    "cast": [f"CAST({{}} AS {kind})" for kind in TYPES],
    "try_cast": [f"TRY_CAST({{}} AS {kind})" for kind in TYPES],
    "extract": [f"extract({unit} FROM {{}})" for unit in ("YEAR", "WEEK", "DOW", "DAY", "SECOND")],
    **{
        name: [f"{name}({unit}, {{}}, {{}})" for unit in ("YEAR", "MONTH", "DAY", "HOUR", "SECOND")]
        for name in ("timestampadd", "timestampdiff")
    },
}
_UNREPEATABLE = re.compile(
    r"now|cur(rent_)?(date|time|timestamp|user)|localtime.*|rand.*|uniform|uuid|shuffle|version"
    r"|(session_)?user|monotonically.*|collect_set|(try_)?aes_encrypt"
)
# A large argument makes a large result.
_GROWING = re.compile(
    r".*repeat|space|[lr]pad|sequence|array_insert|format_number|b?round|ceil.*|floor"
)
_TRIES, _CHOICES = 200, 5
_NESTED_SHARE, _UNCHECKED_SHARE, _COERCED_SHARE = 0.4, 0.08, 0.25


def names():
    known = {name for name in FUNCTIONS if name.isidentifier()} | set(_SYNTAX)
    return sorted(name for name in known if not _UNREPEATABLE.fullmatch(name))


def generate(seed, count, only=()):
    """The functions take turns as the outermost. Inner ones come from the same list."""
    generator = _Generator(random.Random(seed), list(only) or names())
    turns = generator.random.sample(generator.names, len(generator.names))
    return list(dict.fromkeys(generator.line(turns[n % len(turns)]) for n in range(count)))


@cache
def _relation():
    return Relation(
        None, tuple(ScopeColumn(Column(name=f.name, type=f.type)) for f in parse_schema(SCHEMA))
    )


@cache
def _typed(sql):
    text = SqlText("sql", sql)
    try:
        return ExpressionResolver(text=text, relation=_relation(), plan_query=None)(
            text.expression()
        )
    except Exception:  # Anything but a refusal is reported when the line is run.
        return None


def _kind(sql):
    kind = _typed(sql).type
    tests = {"integer": kind.is_integer, "float": kind.is_float, "interval": kind.is_interval}
    tests |= {"timestamp": kind.is_timestamp, "null": kind.kind == "void"}
    return next((name for name, holds in tests.items() if holds), kind.kind)


class _Generator:
    def __init__(self, source, outermost):
        self.random, self.names = source, outermost
        self.shapes = {}
        """For each function, the forms and kinds of arguments that it has accepted."""
        self.made = {}
        """Earlier expressions by kind, to be arguments of later ones."""

    def line(self, name):
        if self.random.random() < _UNCHECKED_SHARE:
            return self._filled(name, self._shape(name))
        found = self._accepted(name)
        if not found:
            return self._filled(name, self._shape(name))
        # The fewer conversions a call needs, the likelier it is what a user would write.
        coerced = self.random.random() < _COERCED_SHARE
        _, sql, shape = found[0] if coerced else min(found, key=lambda each: each[0])
        self.shapes.setdefault(name, []).append(shape)
        if self.random.random() < _NESTED_SHARE:
            nested = self._filled(name, shape, nest=True)
            sql = nested if _typed(nested) else sql
        if len(sql) < 70 and not is_aggregate(name):
            self.made.setdefault(_kind(sql), []).append(sql)
        return f"CAST({sql} AS STRING)" if _typed(sql).type.kind.startswith("interval") else sql

    def _accepted(self, name):
        found = []
        for _ in range(_TRIES):
            shape = self._shape(name)
            sql = self._filled(name, shape)
            if typed := _typed(sql):
                parts = [getattr(part, "template", "") for part in typed.walk()]
                conversions = sum("cannot be cast" in part for part in parts)
                odd = sum(kind == "null" for kind in shape[1]) - any(k in SPECIAL for k in shape[1])
                found.append((conversions + odd, sql, shape))
                if len(found) == _CHOICES:
                    break
        return found

    def _shape(self, name):
        choice = self.random.choice
        special = [kind for kind, (users, _) in SPECIAL.items() if re.search(users, name)]
        common = [*VALUES, "small", "small", "string", "string", "array", "decimal", "float"]
        if name in self.shapes and self.random.random() < 0.3:
            form, kinds = choice(self.shapes[name])
            return form, [choice(common) if self.random.random() < 0.3 else k for k in kinds]
        form, kinds = choice(_SYNTAX.get(name) or _calls(name)), []
        for _ in range(form.count("{}")):
            pool = self.random.choices([common, special or common, kinds or common], [3, 2, 1])[0]
            kinds.append(choice(pool))
        return form, kinds

    def _filled(self, name, shape, nest=False):
        form, kinds = shape
        arguments = []
        for place, kind in enumerate(kinds):
            pool = SPECIAL[kind][1] if kind in SPECIAL else VALUES[kind]
            is_size = place > 0 or name in ("space", "sequence")
            if _GROWING.fullmatch(name) and is_size:
                is_number = kind in ("integer", "float", "decimal", "numeral")
                pool = VALUES["small"] if is_number else pool
            elif nest and kind in self.made and self.random.random() < 0.7:
                pool = self.made[kind]
            arguments.append(self.random.choice(pool))
        return form.format(*arguments)


def _calls(name):
    entry = FUNCTIONS[name]
    most = entry.least + 3 if entry.most is None else entry.most
    return [f"{name}({', '.join(['{}'] * count)})" for count in range(entry.least, most + 1)]
