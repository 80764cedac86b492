"""What `tailrace inspect` and `tailrace savepoint` say, and what they leave on disk."""

import json

from tests.support.commands import tailrace


def output_of(*arguments, fails=False):
    result = tailrace(*arguments)
    assert bool(result.exit_code) == fails, result.output
    return result.output


def inspected(checkpoint, *options):
    return json.loads(output_of("inspect", checkpoint, "--json", *options))


def state_rows(checkpoint, sql):
    lines = output_of("inspect", checkpoint, "--json", "--sql", sql).splitlines()
    return [tuple(json.loads(line).values()) for line in lines]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
