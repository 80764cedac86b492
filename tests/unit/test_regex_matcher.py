"""The compiled matcher finds what Python's backtracking does, or leaves the row alone."""

import random

import pyarrow as pa
import pytest
from tailrace import native
from tailrace.expressions.functions import regex_matcher
from tailrace.expressions.functions.java_regex import translate

ATOMS = ["a", "b", " ", "é", ".", "[^a]", r"\w", r"\S", r"\d", "[a-c日]", "(?i:A)", r"\pL"]
ANCHORS = ["^", "$", r"\b", r"\B", r"\z"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{0,2}?", "{2,}"]
LETTERS = "aaabbc  1A\n\réü日😀\u2028"


@pytest.fixture(autouse=True)
def compiled_at_once(monkeypatch):
    monkeypatch.setattr(native, "WORTH_COMPILING_BYTES", 0)


def pattern(chance, depth=2):
    def piece():
        if chance.random() < 0.1:
            return chance.choice(ANCHORS)
        atom = chance.choice(ATOMS)
        if depth and chance.random() < 0.35:
            atom = f"({chance.choice(['', '', '?:'])}{pattern(chance, depth - 1)})"
        return atom + chance.choice(REPEATS)

    options = range(chance.choice([1, 1, 1, 2, 3]))
    return "|".join("".join(piece() for _ in range(chance.randint(1, 3))) for _ in options)


def test_random_patterns(request):
    chance, answered = random.Random(request.config.getoption("--seed")), 0
    for _ in range(3000 if request.config.getoption("--long") else 150):
        regex = translate(pattern(chance))
        letters = LETTERS[: chance.choice([10, len(LETTERS)])]
        texts = ["".join(chance.choices(letters, k=chance.randrange(9))) for _ in range(30)]
        column, groups = pa.array(["cut", *texts, None])[1:], tuple(range(regex.groups + 1))
        found = [list(regex.matches(text)) for text in texts]
        firsts = [{f"f{n}": (each and each[0][n]) or "" for n in groups} for each in found]
        checks = [(regex_matcher.first_groups(regex, groups, column), firsts)]
        places = [each[0].start() + 1 if each else 0 for each in found]
        checks.append((regex_matcher.first_places(regex, column), places))
        if not regex.may_be_empty:
            lasts = [[match[regex.groups] or "" for match in each] for each in found]
            checks += [
                (regex_matcher.each_group(regex, regex.groups, column), lasts),
                (
                    regex_matcher.replaced(regex, ("é", regex.groups, "#"), column),
                    [regex.replaced(t, lambda m: f"é{m[m.re.groups] or ''}#") for t in texts],
                ),
            ]
        for ours, right in checks:
            ours.validate(full=True)
            for text, value, wanted in zip(column, ours.to_pylist(), [*right, None], strict=True):
                assert value in (None, wanted), (regex.source, text)
                answered += value is not None
    assert answered > 3000


@pytest.mark.parametrize(("source", "text"), [("(a+)+b", "a" * 60), ("(?:a|b)*c", "ab" * 5000)])
def test_a_row_that_backtracks_much_is_left_to_re2(source, text):
    column = pa.array([text, "abc"])
    found = regex_matcher.first_groups(translate(source), (0,), column).flatten()[0].to_pylist()
    assert found == [None, next(translate(source).matches("abc"))[0]]
