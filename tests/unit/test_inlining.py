import random
import traceback
from functools import partial

import pytest
from tailrace.spark.dstream.rdd import steps
from tailrace.spark.dstream.rdd.fusion import fused
from tailrace.spark.dstream.rdd.inlining import expression_of


def drawn(chance, depth):
    if not depth:
        return chance.choice(["a", "b[0]", "b[1]", "-2", "3", "'{x}\\n'", "None"])
    form = chance.choice(["({} + {})", "({} - {})", "({} * {})", "({} // {})", "({}, {})"])
    return form.format(drawn(chance, chance.randrange(depth)), drawn(chance, depth - 1))


def outcome(function):
    try:
        return function(7, (2, 1.5))
    except (TypeError, ZeroDivisionError) as error:
        return type(error)


def test_the_text_means_what_the_function_does():
    chance, inlined = random.Random(1), 0
    for _ in range(300):
        function = eval(f"lambda a, b: {drawn(chance, 2)}")
        if text := expression_of(function, ("x", "y")):
            inlined += 1
            assert outcome(eval(f"lambda x, y: {text}")) == outcome(function), text
    assert inlined > 100


@pytest.mark.parametrize(
    "function", [lambda a: a + len(a), lambda a, b=1: a + b, lambda *a: a, lambda a: a or 1, abs]
)
def test_anything_more_is_called(function):
    assert expression_of(function, ("x",)) is None


def test_a_failure_shows_the_users_function():
    def halved(n):
        return n / 2

    [loop] = fused([partial(steps.mapped, halved), partial(steps.mapped, lambda n: (n, "{}"))])
    assert list(loop(0, [1])) == [(0.5, "{}")]
    with pytest.raises(TypeError) as failure:
        list(loop(0, ["a"]))
    assert traceback.extract_tb(failure.tb)[-1].name == "halved"
