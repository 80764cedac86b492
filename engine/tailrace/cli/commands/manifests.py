"""Commands for writing, checking and testing a manifest."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tailrace.cli.commands import File
from tailrace.cli.errors import reporting_errors

if TYPE_CHECKING:
    from tailrace.dataflow.graph import CompiledQuery

app = typer.Typer()
Format = Literal["json", "csv", "text", "parquet", "orc", "avro", "xml", "binary"]


@app.command()
def init(
    sample: Annotated[
        str,
        typer.Argument(
            metavar="SAMPLE", help="A path, glob, cloud URL or kafka://HOST:PORT/TOPIC."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The manifest to write.")
    ] = Path("query.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace it if it exists.")] = False,
    format_name: Annotated[
        Format | None, typer.Option("--format", help="By default, the sample tells.")
    ] = None,
    header: Annotated[
        bool | None, typer.Option(help="Whether a CSV file's first row names the columns.")
    ] = None,
    registry: Annotated[
        str | None, typer.Option(metavar="URL", help="The schema registry of an Avro topic.")
    ] = None,
    sasl: Annotated[
        str | None,
        typer.Option(metavar="MECHANISM", help="Log in with KAFKA_USERNAME and KAFKA_PASSWORD."),
    ] = None,
    tls: Annotated[bool | None, typer.Option(help="For Kafka. --sasl turns it on too.")] = None,
    anonymous: Annotated[bool, typer.Option("--anonymous", help="For a public bucket.")] = False,
) -> None:
    """Write a manifest for a sample of your data."""
    with reporting_errors():
        from tailrace.authoring.init.manifest import InitOptions, write_manifest
        from tailrace.monitor.text import printable

        options = InitOptions(
            address=sample,
            output=output,
            format_name=format_name,
            header=header,
            registry=registry,
            sasl=sasl,
            tls=tls,
            anonymous=anonymous,
            overwrite=force,
        )
        found, *notes = write_manifest(options)
        lines = f"Wrote {output}: {found}", *notes, f"Next: tailrace run {shlex.quote(str(output))}"
        print("\n".join(map(printable, lines)))


@app.command()
def validate(file: File) -> None:
    """Check a manifest and its SQL, without running it."""
    with reporting_errors():
        from tailrace.spec.loader import load_manifest

        if (manifest := load_manifest(file)).spec.python:
            from tailrace.driver.startup.user_code import check_job

            check_job(manifest)
            print(f"{file} is valid. Its job's queries are checked as they start.")
        else:
            columns = ", ".join(f"{c.name} {c.type}" for c in _compiled(file).columns)
            print(f"{file} is valid. Columns: {columns}")


@app.command()
def explain(
    file: File,
    statements: Annotated[
        bool, typer.Option("--statements", help="Also show the DuckDB statements.")
    ] = False,
) -> None:
    """Show how a query will run, and what state it keeps."""
    with reporting_errors():
        from tailrace.cli.explain import explanation

        print("\n".join(explanation(_compiled(file), statements)))


@app.command()
def plan(file: File) -> None:
    """Say what a changed manifest would keep, rebuild or refuse. Nothing is written."""
    with reporting_errors():
        from tailrace.cli.plan import planned_change
        from tailrace.driver.startup.launch import prepare
        from tailrace.monitor.text import printable
        from tailrace.spec.loader import load_manifest

        for line in planned_change(prepare(load_manifest(file), "")):
            print(printable(line), flush=True)


@app.command()
def test(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Test files, their manifests or jobs, or folders. By default, this one.",
        ),
    ] = None,
) -> None:
    """Run manifests and jobs against the inputs and expected rows in their *.test.yaml files."""
    with reporting_errors():
        from tailrace.authoring.testing.runner import find_suites, run_suite
        from tailrace.monitor.text import printable

        verdicts = Counter[str]()
        for suite in find_suites(paths or [Path()]):
            print(printable(str(suite)))
            for result in run_suite(suite):
                verdicts[result.verdict] += 1
                lines = f"  {result.verdict:7}{result.name}", *(f"    {d}" for d in result.details)
                print("\n".join(map(printable, lines)), flush=True)
        passed, failed = verdicts["ok"], verdicts.total() - verdicts["ok"]
        print(f"{passed} passed, {failed} failed.")
        raise typer.Exit(int(failed > 0))


@app.command()
def schema(
    kind: Annotated[
        Literal["manifest", "test"], typer.Argument(help="Of which file.")
    ] = "manifest",
) -> None:
    """Print a JSON Schema, for editors."""
    from tailrace.spec.editor_schema import render

    print(render(kind), end="")


def _compiled(file: Path) -> "CompiledQuery":
    from tailrace.driver.startup.launch import checked_query
    from tailrace.spec.loader import load_manifest

    return checked_query(load_manifest(file))
