"""A query's tokens, with the lookahead that tells a keyword from a name.

Spark reserves almost no word, so `SELECT all, offset FROM t` names two columns.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple, TypeVar

from sqlglot import exp

from tailrace.datatypes.semantics import semantics
from tailrace.errors import suggest
from tailrace.lexer import Cursor, SqlError, Token, tokenize
from tailrace.sql.parser.identifier_clause import with_names_filled_in

MAX_DEPTH = 200
TOO_DEEP = f"nests more than {MAX_DEPTH} levels deep. Flatten it."
SET_OPERATORS = ("UNION", "EXCEPT", "MINUS", "INTERSECT")
JOIN_WORDS = ("JOIN", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "NATURAL", "ASOF")
ORDERINGS = ("ORDER", "SORT", "CLUSTER", "DISTRIBUTE")
_CLAUSES = {"FROM", "WHERE", "HAVING", "QUALIFY", "WINDOW", "LIMIT", "OFFSET", *SET_OPERATORS}
_AFTER_QUERY = {")", "|>", "LIMIT", "OFFSET", *SET_OPERATORS, *ORDERINGS}
_INFIXES = {"AS", "AND", "OR", "IS", "IN", "BETWEEN", "LIKE", "ILIKE", "RLIKE", "REGEXP", "DIV"}
_PIPE_OPERATORS = {"SELECT", "EXTEND", "SET", "DROP", "AS", "WHERE", "AGGREGATE", "TABLESAMPLE"}
_PIPE_OPERATORS |= {"PIVOT", "UNPIVOT", *JOIN_WORDS, *_AFTER_QUERY} - {")", "|>"}
_OFTEN_MISSPELT = ["SELECT", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "JOIN", "UNION", "WITH"]
_OFTEN_MISSPELT += ["LIMIT"]
STATEMENTS = {"ALTER", "ANALYZE", "BEGIN", "CACHE", "CALL", "COMMENT", "CREATE", "DECLARE"}
STATEMENTS |= {"DESC", "DESCRIBE", "DROP", "EXECUTE", "EXPLAIN", "INSERT", "LOAD", "MERGE", "MSCK"}
STATEMENTS |= {"OPTIMIZE", "REFRESH", "REPLACE", "RESET", "SET", "SHOW", "TRUNCATE", "UNCACHE"}
STATEMENTS |= {"UPDATE", "USE", "VACUUM", "RESTORE", "CONVERT", "GENERATE", "REORG", "DELETE"}
"""The first words of all that is not a query."""
_Node = TypeVar("_Node", bound=exp.Expr)
_Item = TypeVar("_Item")


Rule = Callable[["Tokens"], exp.Expr]


class Grammar(NamedTuple):
    """The rules that inner rules recurse into. They are passed down, so that the modules of the
    grammar need not import each other."""

    query: Rule
    expression: Rule
    named_expression: Rule
    value: Rule


class Tokens(Cursor):
    def __init__(self, sql: str, texts: Mapping[str, str], grammar: Grammar) -> None:
        """`texts` has the parameters that are strings, which IDENTIFIER may take."""
        tokens = tokenize(sql, joins_at_quotes=semantics().joins_at_quotes)
        super().__init__(sql, with_names_filled_in(tokens, texts))
        self.grammar = grammar
        self._closing = self._bracket_pairs()
        self.parameters: list[str] = []
        """The parameters of the enclosing lambdas, in lower case."""
        for n in (n for n, token in enumerate(self._all) if token.key == "|"):
            if self._starts_pipe_operator(n + 1):
                self._all[n] = self._all[n]._replace(key="|>")

    def _bracket_pairs(self) -> dict[int, int]:
        opened, pairs = [], {}
        for n, token in enumerate(self._all):
            if token.key == "(":
                opened.append(n)
                if len(opened) > MAX_DEPTH:
                    raise SqlError(token.start, f"the text {TOO_DEEP}")
            elif token.key == ")" and opened:
                pairs[opened.pop()] = n
        return pairs

    def _starts_pipe_operator(self, ahead: int) -> bool:
        is_call = self.at("LEFT", "(", ahead=ahead) or self.at("RIGHT", "(", ahead=ahead)
        return self[ahead].key in _PIPE_OPERATORS and self.starts_operand(ahead + 1) and not is_call

    def expect(self, *keys: str) -> None:
        for key in keys:
            if not self.accept(key):
                raise self.error()

    def expect_one(self, keys: Collection[str]) -> str:
        if not (key := self.accept_one(keys)):
            raise self.error()
        return key

    def listed(self, item: Callable[["Tokens"], _Item]) -> list[_Item]:
        items = [item(self)]
        while self.accept(","):
            items.append(item(self))
        return items

    def bracketed(self, item: Callable[["Tokens"], _Item], *, or_none: bool = False) -> list[_Item]:
        self.expect("(")
        items = [] if or_none and self.at(")") else self.listed(item)
        self.expect(")")
        return items

    def name(self) -> exp.Identifier:
        if not self[0].is_name:
            raise self.error()
        token = self.take()
        return with_position(exp.Identifier(this=token.text, quoted=token.kind == "quoted"), token)

    def dotted(self) -> tuple[str, ...]:
        parts = [self.name().name]
        while self.accept("."):
            parts.append(self.name().name)
        return tuple(parts)

    def table_name(self) -> exp.Table:
        parts = [self.name()]
        while self.accept("."):
            parts.append(self.name())
        if parts[3:]:
            parts[:-2] = [exp.Dot.build(parts[:-2])]  # type: ignore[list-item]
        return exp.Table(**dict(zip(("this", "db", "catalog"), reversed(parts), strict=False)))

    def text(self) -> str:
        if self[0].kind != "string":
            raise self.error("Text in quotes is needed there.")
        return self.take().text

    def written(self, rule: Callable[["Tokens"], object]) -> str:
        """The text that the rule takes."""
        start = self[0].start
        rule(self)
        return self.sql[start : self[-1].end]

    def subquery(self) -> exp.Subquery:
        first = self[0]
        self.expect("(")
        node = with_position(exp.Subquery(this=self.grammar.query(self)), first)
        self.expect(")")
        return node

    def after_brackets(self, ahead: int = 0) -> int:
        """The lookahead distance to the token after the brackets that open at `ahead`."""
        return self._closing.get(self._index + ahead, len(self._all)) - self._index + 1

    def keys_inside(self, opening: int = 0) -> Iterator[str]:
        """The keys inside the brackets that open at `opening`, skipping nested brackets."""
        ahead, end = opening + 1, self.after_brackets(opening) - 1
        while ahead < end:
            yield (key := self[ahead].key)
            ahead = self.after_brackets(ahead) if key == "(" else ahead + 1

    def ends_item(self, ahead: int = 0) -> bool:
        return self[ahead].kind == "end" or self[ahead].key in (",", ")", ";", "|>")

    def starts_clause(self, ahead: int = 0) -> bool:
        key, then = self[ahead].key, self[ahead + 1].key
        if key in ("GROUP", *ORDERINGS):
            return then == "BY"
        return then == "VIEW" if key == "LATERAL" else key in _CLAUSES and self._goes_on(ahead)

    def _goes_on(self, ahead: int) -> bool:
        """Whether what follows this word could follow a keyword."""
        then = self[ahead + 1]
        if then.kind == "symbol":
            return then.key in ("(", "-", "+", "~", "!", "?", ":")
        return then.kind != "end"

    def starts_operand(self, ahead: int = 0) -> bool:
        token, then = self[ahead], self[ahead + 1]
        if token.key == "*":
            return self.ends_item(ahead + 1) or self.starts_clause(ahead + 1)
        if token.kind in ("symbol", "end"):
            return self._goes_on(ahead - 1)
        if token.key == "FROM":
            is_name = then.key in _INFIXES or then.key == "FROM"
            return is_name or not self._goes_on(ahead)
        return token.key not in _INFIXES or then.key == "(" or not self.starts_operand(ahead + 1)

    def starts_query(self, ahead: int = 0) -> bool:
        if self[ahead].key == "(":
            after = self[self.after_brackets(ahead)]
            return after.key in _AFTER_QUERY and self.starts_query(ahead + 1)
        then = self[ahead + 1]
        keywords = ["SELECT", "VALUES"]
        if then.is_name or then.key == "(":
            keywords += ["WITH", "TABLE", "FROM"]
        return self[ahead].key in keywords and self.starts_operand(ahead + 1)

    def error(self, advice: str = "") -> SqlError:
        token = self[0]
        recent = [each for each in (self[-2], self[-1], token) if len(each.key) > 3]
        keywords = _CLAUSES | _INFIXES | {*JOIN_WORDS, *_OFTEN_MISSPELT}
        typos = (suggest(w.key, _OFTEN_MISSPELT) for w in recent if w.key not in keywords)
        usual = " Check the commas and brackets, and put backticks around names that are keywords."
        hint = f" {advice}" if advice else next((t for t in typos if t.startswith(" Did")), usual)
        return SqlError(token.start, f"syntax error at {self.next_text()}.{hint}")

    def unsupported(self, what: str) -> SqlError:
        return SqlError(self[0].start, f"{what} is not supported.")

    def refuse(self, *phrases: str) -> None:
        """Raises if one of these phrases comes next. They are valid in Spark, but not supported."""
        for phrase in phrases:
            if self.at(*phrase.split()):
                raise self.unsupported(phrase.removesuffix(" ("))


def with_position(node: _Node, token: Token) -> _Node:
    node.meta["start"] = token.start
    return node
