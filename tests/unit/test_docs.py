"""The examples and links in the README and in every page of the manual."""

import re
import shlex
from collections import Counter
from itertools import pairwise, takewhile
from urllib.parse import unquote, urlsplit

import pytest
import typer
from tailrace.cli.main import app
from tailrace.driver.startup.launch import checked_query
from tailrace.spec.inputs import Source
from tailrace.spec.loader import load_manifest, read_documents
from tailrace.spec.suites import load_suite

from tests.support.pages import PAGES, ROOT, blocks, inline, session, tokens

CLI = typer.main.get_command(app)
SOURCE_FIELDS = {field.alias for field in Source.model_fields.values()}
COMMAND = re.compile(r"(?:^|[;|&(] *|-- )(?:\w+=\S+ +)*(?:\S*bin/)?tailrace +(.*?)(?=[;|&)]|$)")


def check_yaml(text, title, folder):
    """A block for another tool says so, as in ```yaml title=values.yaml."""
    (path := folder / "block.yaml").write_text(text)
    for document in read_documents(path, "block"):
        if "tests" in document:
            load_suite(path)
        elif document.get("kind", "StreamingQuery") == "StreamingQuery" and (
            "spec" in document or not title
        ):
            check_manifest(document)


def check_manifest(document):
    """A fragment is a part of `spec` or of a source, and is made whole first."""
    spec = document.get("spec", document)
    is_whole = spec.keys() >= {"sources", "sql"}
    source = {"name": "t"}
    if spec.keys() <= SOURCE_FIELDS:
        source, spec = source | spec | ({"format": "csv"} if "csv" in spec else {}), {}
    if source.keys().isdisjoint(Source.connector_fields):
        source["files"] = {"path": "in"}
    rest = {} if "python" in spec else {"sources": [source], "sql": "SELECT 1"}
    rest |= {} if "spec" in document and is_whole else {"checkpoint": {"location": "checkpoint"}}
    manifest = load_manifest((document if "spec" in document else {}) | {"spec": rest | spec})
    needs_more = manifest.spec.functions or any(
        entry.finds_schema or entry.custom for _, entry in manifest.spec.inputs()
    )
    if is_whole and not needs_more:
        checked_query(manifest)


def check_command(line, *, is_whole):
    """One in a sentence may lack its arguments. A word in capitals stands for any value."""
    words = shlex.split(re.sub(r"\[(--.*?)\]", r"\1", line), comments=True)
    words = list(takewhile(lambda word: not re.fullmatch(r"\d?[<>].*", word), words))
    command = CLI
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"there is no command {words[0]}"
        command = command.commands[words.pop(0)]
    context = command.context_class(command, **command.context_settings)
    valued = [o for p in command.params if not getattr(p, "is_flag", True) for o in p.opts]
    words += ["VALUE"] * (not is_whole and words[-1:] != [] and words[-1] in valued)
    given, extra, _ = command.make_parser(context).parse_args(words)
    assert not extra, f"too many arguments: {extra}"
    for parameter in command.params:
        value = given.get(parameter.name)
        assert value or not (is_whole and parameter.required), f"{parameter.name} is missing"
        is_literal = isinstance(value, str) and not re.search(r"^[A-Z]+$|\$", value)
        if is_literal and not re.search(r"\w[./]\w", value):  # Files need not be here.
            parameter.process_value(context, value)


def commands_in(language, text):
    lines = text.replace("\\\n", " ").splitlines()
    lines = [command for command, _ in session(text)] if language == "console" else lines
    return [found for line in lines for found in COMMAND.findall(line.strip())]


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children).lower()
            slug = re.sub(r"[^\w -]", "", text).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def check_link(page, link):
    url = urlsplit(link)
    if not url.scheme:
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        assert target.exists(), "there is no such file"
        if url.fragment and target.suffix == ".md":
            assert unquote(url.fragment) in anchors(target), "there is no such heading"


def faults_of(page, folder):
    faults = []

    def attempt(what, check, *arguments, **options):
        try:
            check(*arguments, **options)
        except Exception as error:
            faults.append(f"{what[:80]!r}: {error}")

    for language, title, text in blocks(page):
        if language in ("yaml", "yml"):
            attempt(text, check_yaml, text, title, folder)
        elif language in ("python", "py"):
            attempt(text, compile, text, str(page), "exec")
        elif language in ("sh", "bash", "shell", "console"):
            for line in commands_in(language, text):
                attempt(line, check_command, line, is_whole=True)
    for code in inline(page, "code_inline"):
        for line in commands_in("sh", code.content):
            attempt(line, check_command, line, is_whole=False)
    for token in inline(page, "link_open", "image"):
        link = token.attrs.get("href") or token.attrs["src"]
        attempt(link, check_link, page, link)
    return faults


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_and_links_work(page, tmp_path):
    assert faults_of(page, tmp_path) == []


def test_each_kind_of_mistake_is_found(tmp_path):
    mistakes = [
        "```yaml\nsink: {file: {path: out}}\n```",
        "```yaml\nwatermark: {column: ts}\n```",
        "```yaml\nsources: [{name: t, rate: {}}]\nsql: SELECT valeu FROM t\n```",
        "```yaml\ntests: [{name: a}]\n```",
        "```python\nprint(\n```",
        "```sh\ncd x && .venv/bin/tailrace run a.yaml --port 1\n```",
        "```sh\ntailrace validate  # of what?\n```",
        "```console\n$ tailrace validate a.yaml b.yaml\n```",
        "`tailrace begin`",
        "`tailrace init a --format xls`",
        "[a](gone.md)",
        "![a](gone.png)",
        "[a](#heading)",
    ]
    (page := tmp_path / "page.md").write_text("\n\n".join(["# A `b`", "[a](#a-b)", *mistakes]))
    assert len(faults_of(page, tmp_path)) == len(mistakes)
