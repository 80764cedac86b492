"""Commands for looking into a checkpoint, and for its savepoints."""

from typing import Annotated

import typer

from tailrace.cli.errors import reporting_errors

app = typer.Typer()
savepoint = typer.Typer(no_args_is_help=True, help="Keep copies of a checkpoint to start from.")
app.add_typer(savepoint, name="savepoint")

LocationArgument = Annotated[
    str,
    typer.Argument(metavar="CHECKPOINT", help="A folder or URL, or a manifest."),
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The savepoint's name.")]
Query = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which of a Python job's queries is meant.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


@app.command()
def inspect(
    checkpoint: LocationArgument,
    sql: Annotated[
        str | None, typer.Option(metavar="QUERY", help="Run Spark SQL over the state.")
    ] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Show the bad records, newest first.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Verify the files, and fail if any is bad.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The most rows. By default 100, or all with --json."),
    ] = None,
    query: Query = None,
    as_json: AsJson = False,
) -> None:
    """Look into a checkpoint or savepoint. It is only read, so its query may be running."""
    if [sql is not None, dead_letters, check].count(True) > 1:
        raise typer.BadParameter("Give only one of --sql, --dead-letters and --check.")
    with reporting_errors():
        from tailrace.cli import checkpoint_reports
        from tailrace.inspection.locations import locate

        found = locate(checkpoint, query)
        if dead_letters:
            sql = "SELECT * FROM dead_letters ORDER BY batch DESC"
        if check:
            checkpoint_reports.show_check(found, as_json)
        elif sql is not None:
            checkpoint_reports.show_rows(found, sql, limit, as_json)
        else:
            checkpoint_reports.show_summary(found, as_json)


@savepoint.command()
def create(
    checkpoint: LocationArgument, name: Name, query: Query = None, as_json: AsJson = False
) -> None:
    """Save the last commit of a running or stopped query."""
    with reporting_errors():
        from tailrace.cli.checkpoint_reports import show_created
        from tailrace.inspection.locations import locate
        from tailrace.inspection.savepoints import create_savepoint

        show_created(create_savepoint(locate(checkpoint, query), name), as_json)


@savepoint.command("list")
def list_all(checkpoint: LocationArgument, query: Query = None, as_json: AsJson = False) -> None:
    """Show a checkpoint's savepoints."""
    with reporting_errors():
        from tailrace.cli.checkpoint_reports import show_savepoints
        from tailrace.inspection.locations import locate
        from tailrace.inspection.savepoints import list_savepoints

        show_savepoints(list_savepoints(locate(checkpoint, query)), as_json)


@savepoint.command()
def delete(checkpoint: LocationArgument, name: Name, query: Query = None) -> None:
    """Delete a savepoint. Queries that have started from it no longer need it."""
    with reporting_errors():
        from tailrace.inspection.locations import locate
        from tailrace.inspection.savepoints import delete_savepoint

        delete_savepoint(locate(checkpoint, query), name)
        print(f"Deleted the savepoint {name}.")


@savepoint.command()
def restore(
    path: Annotated[str, typer.Argument(metavar="SAVEPOINT", help="The savepoint's folder.")],
    location: Annotated[str, typer.Argument(metavar="LOCATION", help="A new folder.")],
) -> None:
    """Make a new checkpoint from a savepoint, for a Python job to go on from."""
    with reporting_errors():
        from tailrace.inspection.locations import storage_of
        from tailrace.inspection.savepoints import restore_savepoint

        restore_savepoint(storage_of([path, location]), path, location)
        print(f"Restored. A query with the checkpoint {location} goes on from the savepoint.")
