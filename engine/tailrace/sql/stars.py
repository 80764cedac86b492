"""Expands `*`, `table.*` and `struct.*`, without the columns in EXCEPT."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.datatypes.terms import Term
from tailrace.errors import QueryError, suggest
from tailrace.expressions.tree import Expr, Spelling, make_struct
from tailrace.sql.names import dotted
from tailrace.sql.resolver import Resolver

Named = list[tuple[str, Expr]]


def expand_star(resolver: Resolver, node: exp.Expr) -> Named:
    star = node.expression if isinstance(node, exp.Dot) else node.args.get("this", node)
    path = (dotted(node) or [""])[:-1]
    excluded = [dotted(each) or [] for each in star.args.get("except_") or []]
    if star is node:
        return _columns(resolver, [(c.name, c) for c in resolver.relation.shown()], excluded)
    owner: Resolver | None = resolver
    while len(path) == 1 and owner:
        if columns := owner.relation.of_table(path[0]):
            return _columns(owner, [(c.name, c) for c in columns], excluded, path)
        owner = None if owner.relation.find(path) else owner.outer
    return _fields(resolver, resolver.name(path) if path else resolver(node.this), excluded)


def _columns(
    resolver: Resolver, named: Named, excluded: list[list[str]], table: Sequence[str] = ()
) -> Named:
    paths: dict[Expr, list[list[str]]] = {value: [] for _, value in named}
    for parts in excluded:
        is_own = table and (found := resolver.relation.find([*table, *parts])) and found[1] == 2
        full = [*table, *parts] if is_own else parts
        if not (found := resolver.relation.find(full)) or found[0] not in paths:
            known = [name for name, _ in named]
            raise QueryError(f"there is no column {'.'.join(parts)}.{suggest(parts[0], known)}")
        for column in resolver.relation.copies(found[0]):
            paths.setdefault(column, []).append(full[found[1] :])
    return _without(resolver, named, [paths[value] for _, value in named])


def _fields(resolver: Resolver, struct: Expr, excluded: list[list[str]]) -> Named:
    if struct.type.kind != "struct":
        raise QueryError(f"{struct.spelling.shown} is {struct.type}, but a struct is needed.")
    for parts in excluded:
        resolver.member(struct, parts[0])
    named = [(field.name, resolver.member(struct, field.name)) for field in struct.type.fields]
    paths = [[p[1:] for p in excluded if p[0].lower() == name.lower()] for name, _ in named]
    return _without(resolver, named, paths)


def _without(resolver: Resolver, named: Named, paths: list[list[list[str]]]) -> Named:
    """`paths` has the fields to leave out of each value. An empty path leaves it out whole."""
    kept: Named = []
    for (name, value), own in zip(named, paths, strict=True):
        if [] in own and len(own) > 1:
            raise QueryError(f"[EXCEPT_OVERLAPPING_COLUMNS] {name} is left out twice. Remove one.")
        if not own:
            kept.append((name, value))
        elif [] not in own:
            if not (fields := _fields(resolver, value, own)):
                raise QueryError(f"a struct without fields, as {name} would be, is not supported.")
            # As in Spark, a null struct becomes a struct of nulls.
            rest = make_struct(*zip(*fields, strict=True))
            terms = [each.spelling.term for _, each in fields]
            term = Term.of("struct", terms, f"struct({', '.join(each.text for each in terms)})")
            kept.append((name, rest.spelled(Spelling(name, term))))
    return kept
