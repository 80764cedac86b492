"""The items of a SELECT: their values, their names, and the aliases that they give each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sqlglot import exp

from tailrace.errors import QueryError
from tailrace.expressions.tree import Column, Expr
from tailrace.planner.logical.generators import GENERATORS, Generator, generator, generator_input
from tailrace.planner.logical.nodes import NamedExpr
from tailrace.sql.names import BARE_FUNCTIONS, dotted, is_star, unparenthesised, written_name
from tailrace.sql.resolver import Resolver
from tailrace.sql.trees import VariantPath

Aliases = dict[str, Callable[[], Expr]]


class SelectItem(NamedTuple):
    source: exp.Expr
    name: str
    value: Expr

    @property
    def passed_on(self) -> Expr | None:
        """The column, if the item does nothing but name it."""
        node = unparenthesised(self.source)
        is_plain = isinstance(self.value, Column) and (is_star(node) or dotted(node))
        return self.value if is_plain else None


class SelectList:
    """Each item is resolved when it is first needed, since GROUP BY may name one."""

    def __init__(self, items: Sequence[exp.Expr], resolver: Resolver) -> None:
        self.items, self._resolver = items, resolver
        self._resolved: dict[int, list[SelectItem]] = {}
        self.generators: dict[int, Generator] = {}
        """The generators among the items, by their indexes."""
        self._positions: dict[str, list[int]] = {}
        for index, item in enumerate(items):
            for name in _aliases_of(item):
                self._positions.setdefault(name.lower(), []).append(index)

    def outputs(self) -> list[SelectItem]:
        return [output for index in range(len(self.items)) for output in self.item(index)]

    def generated(self) -> set[int]:
        """The ids of the generators' columns."""
        return {item.column.id for made in self.generators.values() for item in made.items}

    def regrouped(
        self, change: Callable[[exp.Expr, Expr], Expr]
    ) -> tuple[list[NamedExpr], list[Generator]]:
        """Changes the items in written order, which decides the order of an aggregate's state."""
        items, generators = [], []
        for index, source in enumerate(self.items):
            if made := self.generators.get(index):
                array, *conditions = (change(source, e) for e in (made.array, *made.conditions))
                generators.append(replace(made, array=array, conditions=tuple(conditions)))
            items += [NamedExpr.named(change(source, o.value), o.name) for o in self.item(index)]
        return items, generators

    def item(self, index: int) -> list[SelectItem]:
        if index not in self._resolved:
            earlier = {
                name: partial(self._alias, name, [n for n in positions if n < index])
                for name, positions in self._positions.items()
                if positions[0] < index
            }
            resolver = replace(self._resolver, aliases=earlier)
            self._resolved[index] = list(self._resolve(index, resolver))
        return self._resolved[index]

    def aliases(self) -> Aliases:
        """The aliases for GROUP BY. Of two with one name, the first counts."""
        return {name: partial(self._key, name, at[0]) for name, at in self._positions.items()}

    def _key(self, name: str, index: int) -> Expr:
        value = self._alias(name, [index])
        return value.spelled(value.spelling.showing(name)) if isinstance(value, Column) else value

    def _alias(self, name: str, positions: list[int]) -> Expr:
        if len(positions) > 1:
            return _ambiguous(name)
        value = next(o.value for o in self.item(positions[0]) if o.name.lower() == name)
        if positions[0] in self.generators:
            return value
        return value.spelled(value.spelling.showing(f"lateralAliasReference({name})"))

    def _resolve(self, index: int, resolver: Resolver) -> Iterator[SelectItem]:
        item = self.items[index]
        inner = item.this if isinstance(item, exp.Alias | exp.Aliases) else item
        if is_star(item):
            yield from (SelectItem(item, name, value) for name, value in resolver.expand(item))
        elif (name := generator_name(inner)) or isinstance(item, exp.Aliases):
            spread = generator_argument(inner, resolver)
            with resolver.text.at(item):
                made = self.generators[index] = generator(name, spread, _aliases_of(item))
            yield from (SelectItem(item, each.column.name, each.column) for each in made.items)
        else:
            value = resolver(inner)
            name = item.alias if inner is not item else _own_name(inner, resolver)
            yield SelectItem(
                item, name if name or inner is not item else value.spelling.shown, value
            )


def by_name(outputs: Sequence[SelectItem], resolver: Resolver) -> Mapping[str, Callable[[], Expr]]:
    """The aliases for the clauses after SELECT. A name that two share means the input's column."""
    named: dict[str, list[SelectItem]] = {}
    for output in outputs:
        named.setdefault(output.name.lower(), []).append(output)
    inputs = {entry.column.name.lower() for entry in resolver.relation.entries}
    found: Aliases = {}
    for name, (first, *others) in named.items():
        if all(first.passed_on and other.passed_on == first.passed_on for other in others):
            found[name] = partial(lambda output: output.value, first)
        elif name not in inputs:
            found[name] = partial(_ambiguous, name)
    return found


def _ambiguous(name: str) -> Expr:
    raise QueryError(f"the name {name} is ambiguous: two items of SELECT have it. Rename one.")


def _aliases_of(item: exp.Expr) -> list[str]:
    """An item's aliases. The name of a struct's or a variant's field counts as one."""
    if isinstance(item, exp.Aliases):
        return [name.name for name in item.aliases]
    if isinstance(item, exp.Alias):
        return [item.alias]
    is_field = len(dotted(item) or []) > 1 or isinstance(item, VariantPath)
    return [written_name(item)] if is_field and not is_star(item) else []


def _own_name(node: exp.Expr, resolver: Resolver) -> str:
    """A column keeps its name through any casts, and a variant's path through one cast."""
    plain, casts = unparenthesised(node), 0
    while isinstance(plain, exp.Cast):
        plain, casts = unparenthesised(plain.this), casts + 1
    name = written_name(plain)
    if isinstance(plain, VariantPath):
        return name if casts <= 1 else ""
    if not (name and (casts or name.lower() in BARE_FUNCTIONS)):
        return name
    value = resolver(plain)
    is_call = value.spelling.shown.startswith(("current_", "session_"))
    return name if isinstance(value, Column) or not (casts or is_call) else ""


def generator_name(node: exp.Expr) -> str:
    node = unparenthesised(node)
    name = node.name.lower() if isinstance(node, exp.Anonymous) else ""
    return name if name in GENERATORS else ""


def generator_argument(node: exp.Expr, resolver: Resolver) -> Expr:
    if not (name := generator_name(node)):
        raise resolver.text.error(
            node, "expected a generator, such as explode, posexplode or inline."
        )
    arguments = unparenthesised(node).expressions
    if len(arguments) == 1 and isinstance(arguments[0], exp.Kwarg):
        parameter = "collection" if name.startswith(("explode", "posexplode")) else "input"
        if arguments[0].this.name.lower() != parameter:
            raise resolver.text.error(node, f"the parameter of {name} is called {parameter}.")
        arguments = [arguments[0].expression]
    with resolver.text.at(node):
        return generator_input(name, resolver.values(arguments))
