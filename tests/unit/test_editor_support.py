"""The JSON Schemas, by a real validator, and completion, in a real shell."""

import json

import pytest
import yaml
from jsonschema import Draft7Validator
from tailrace import QueryError
from tailrace.spec.loader import load_manifest

from tests.support.commands import bash, tailrace

GOOD = "sources: [{name: t, rate: {}}]\nsql: SELECT 1\n"


@pytest.fixture(scope="module")
def validators(repository):
    found = {}
    for kind in ("manifest", "test"):
        text = (repository / "schemas" / f"{kind}.schema.json").read_text()
        assert tailrace("schema", kind).stdout == text, "Run scripts/generate."
        Draft7Validator.check_schema(json.loads(text))
        found[kind] = Draft7Validator(json.loads(text))
    return found


def test_every_example_fits(validators, repository):
    paths = list((repository / "examples").rglob("*.yaml"))
    assert len(paths) > 15
    for path in paths:
        kind = "test" if path.name.endswith(".test.yaml") else "manifest"
        validators[kind].validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    ("is_valid", "spec"),
    [
        (True, GOOD + "sink:\n  console:\ntrigger: {processingTime: 0}"),
        (True, "sources: [{name: t, rate: {}, computed: {one: 1, right: true}}]\nsql: SELECT 1"),
        (False, GOOD + "outputmode: append"),
        (False, GOOD + "outputMode: upsert"),
        (False, GOOD + "sink: {console: {}, memory: {}}"),
        (False, GOOD + "executors: {replicas: 0}"),
        (False, "sources: [{name: t}]\nsql: SELECT 1"),
        (False, "sources: {name: t, rate: {}}\nsql: SELECT 1"),
        (False, "sources: [{name: t, socket: {host: h, port: high}}]\nsql: SELECT 1"),
        (False, "sources: [{name: t, rate: {}, watermark: {column: a}}]\nsql: SELECT 1"),
    ],
)
def test_the_schema_agrees_with_tailrace(validators, tmp_path, is_valid, spec):
    document = {"spec": yaml.safe_load(spec)}
    assert validators["manifest"].is_valid(document) == is_valid
    (path := tmp_path / "query.yaml").write_text(yaml.dump(document))
    if is_valid:
        load_manifest(path)
    else:
        with pytest.raises(QueryError):
            load_manifest(path)


def test_wrong_test_files_do_not_fit(validators):
    for test in ({"expect": {"late": 1}}, {"name": "a", "steps": [{"expect": {"row": []}}]}):
        assert not validators["test"].is_valid({"tests": [test]})


def test_bash_completes_commands_and_options(tmp_path):
    script = """
        tailrace --show-completion > completion; source completion
        function=$(complete -p tailrace | sed 's/.*-F //; s/ .*//')
        COMP_WORDS=(tailrace val) COMP_CWORD=1; $function tailrace; echo "${COMPREPLY[@]}"
        COMP_WORDS=(tailrace init --reg) COMP_CWORD=2; $function tailrace; echo "${COMPREPLY[@]}"
    """
    done = bash(script, tmp_path)
    assert done.stdout.split() == ["validate", "--registry"], done.stderr
