"""What Kubernetes' status and events get of an error, and how a job's front end words it."""

import ast
import pickle
from pathlib import Path

import pytest
import tailrace
from tailrace import QueryError
from tailrace.errors import (
    BadInput,
    Message,
    Refused,
    Unavailable,
    handling_records,
    internal_error,
    public_text,
)
from tailrace.monitor.events import Notice
from tailrace.monitor.notices import Notices
from tailrace.spark.connect import spark_terms

from tests.support.local import run

RECORD = {"s": "4111-1111", "n": 2147483647}


def failure(spec):
    with pytest.raises(QueryError) as raised:
        run(spec)
    return pickle.loads(pickle.dumps(raised.value))  # As it comes from another process.


@pytest.mark.parametrize(
    ("schema", "sql", "kept"),
    [
        ("s STRING", "SELECT CAST(s AS INT) FROM t", "spec.sql: [CAST_INVALID_INPUT]."),
        ("n INT", "SELECT n + n FROM t", "spec.sql: [ARITHMETIC_OVERFLOW]."),
        ("s STRING", "SELECT raise_error(s) FROM t", "spec.sql"),
        ("s INT", "SELECT s FROM t", "Source t has a bad record at "),
    ],
)
def test_an_error_keeps_its_place_and_kind(project, schema, sql, kept):
    project.add([RECORD])
    error = failure(project.spec(project.source(schema, onBadRecord="fail"), sql))
    shown = public_text(error)
    assert shown.startswith(kept)
    assert shown.endswith("log has the whole message.")
    assert any(str(value) in str(error) for value in RECORD.values())
    assert not any(str(value) in shown for value in RECORD.values())


def test_a_python_exception_keeps_its_type_and_line(project):
    project.add([RECORD])
    (project.root / "own.py").write_text("def parse(s):\n    raise KeyError(s)\n")
    function = {"name": "parse", "file": str(project.root / "own.py"), "returns": "INT"}
    spec = project.spec(project.source("s STRING"), "SELECT parse(s) FROM t", functions=[function])
    shown = public_text(failure(spec))
    assert shown.startswith("The query's Python code raised KeyError in own.py, line 2. ")
    assert RECORD["s"] not in shown


def test_a_warning_of_a_bad_record_says_only_where_it_is(project):
    project.add([RECORD, {"s": 1}])
    events = run(project.spec(project.source("s INT"))).events
    [warning] = [event.message for event in events if isinstance(event, Notice)]
    assert RECORD["s"] in warning
    assert RECORD["s"] not in (shown := public_text(warning))
    assert "00001.json" in shown


def test_an_error_that_repeats_another_is_cut_too():
    try:
        raise internal_error(ValueError(RECORD["n"]))
    except QueryError as cause:
        error = QueryError(f"Sink out: {cause}")
    assert public_text(error).startswith("Sink out: Tailrace hit an unexpected ValueError. ")


@pytest.mark.parametrize("kind", [QueryError, Refused, Unavailable, BadInput])
@pytest.mark.parametrize("repeat", ["Sink out: {}".format, "{} Fix it.".format, str.upper])
@pytest.mark.parametrize("text", ["4111-1111 is taken: use another.", "4111-1111", "a 4111-1111."])
def test_no_punctuation_or_repetition_makes_a_record_public(kind, repeat, text):
    warnings = []
    try:
        with handling_records():
            raise QueryError(text)
    except QueryError as cause:
        errors = [cause, kind(repeat(str(cause)))]
        Notices(warnings.append, lambda: 0.0).warn(repeat(str(cause)))
    for each in pickle.loads(pickle.dumps([*errors, *warnings])):
        assert RECORD["s"] in str(each)
        assert RECORD["s"] not in public_text(each)


def test_a_reason_that_is_given_apart_from_its_detail_stays_public():
    with pytest.raises(QueryError) as raised, handling_records():
        raise QueryError("the server refused a row", place="spec.sink", detail="id = 4111")
    assert str(raised.value) == "spec.sink: the server refused a row: id = 4111"
    assert raised.value.public.startswith("spec.sink: the server refused a row. The head pod")


def test_only_whole_field_paths_are_put_in_other_terms():
    message = Message("Set kafka.topic, not kafka.topics or my.kafka.topic.", place="spec.sql")
    names = {"kafka.topic": "topic", "spec.sql": ""}
    assert message.in_terms_of(names) == "Set topic, not kafka.topics or my.kafka.topic."


def test_every_term_that_a_job_is_spared_is_still_in_a_message():
    files = Path(tailrace.__file__).parent.rglob("*.py")
    trees = (ast.parse(path.read_text()) for path in files if path.name != "spark_terms.py")
    constants = (n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    texts = "\n".join(value for value in constants if isinstance(value, str))
    assert [term for term in spark_terms.OPTIONS | spark_terms.ADVICE if term not in texts] == []


def test_errors_about_the_spec_and_the_servers_stay_whole(project):
    misspelt = project.spec(project.source("s STRING"), "SELECT 'a' || x FROM t")
    missing = project.spec(project.source("s STRING") | {"files": {"path": f"{project.root}/no"}})
    for error in map(failure, [misspelt, missing]):
        assert public_text(error) == str(error)
