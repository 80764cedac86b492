"""Commands that run queries."""

from pathlib import Path
from typing import Annotated

import typer

from tailrace.cli.commands import File
from tailrace.cli.commands.job_options import (
    JOB_COMES_LAST,
    Conf,
    Executors,
    Job,
    JobArguments,
    by_option,
    with_submit_options,
)
from tailrace.cli.errors import reporting_errors
from tailrace.cli.servers import ServerOptions
from tailrace.spark.classic.submit_options import OPTIONS, settings_of

app = typer.Typer()
RayAddress = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Use this Ray cluster instead of starting one."),
]
MetricsPort = Annotated[
    int | None,
    typer.Option(metavar="PORT", min=1, max=65535, help="Serve Prometheus metrics there."),
]
MetricsHost = Annotated[
    str, typer.Option(metavar="ADDRESS", help="Where the metrics port listens.")
]
Ui = Annotated[bool, typer.Option("--ui/--no-ui", help="Serve the web UI, on loopback.")]
UiPort = Annotated[
    int | None,
    typer.Option(metavar="PORT", min=0, max=65535, help="By default 4040, or else a free one."),
]
Pem = Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A PEM file.")]


@app.command()
def run(
    file: File,
    ray_address: RayAddress = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    ui: Ui = True,
    ui_port: UiPort = None,
) -> None:
    """Run a query until its input ends or Ctrl-C is pressed."""
    with reporting_errors():
        from tailrace.cli.run import run_query

        servers = ServerOptions(
            ray_address=ray_address,
            metrics_host=metrics_host,
            metrics_port=metrics_port,
            ui=ui,
            ui_port=ui_port,
        )
        run_query(file, servers)


@app.command(context_settings=JOB_COMES_LAST)
@with_submit_options
def submit(
    job: Job,
    args: JobArguments = None,
    conf: Conf = None,
    executors: Executors = None,
    ray_address: RayAddress = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    ui: Ui = True,
    ui_port: UiPort = None,
    **options: str | bool | None,
) -> None:
    """Run a PySpark job as it is, with no JVM. It takes all of spark-submit's options."""
    with reporting_errors():
        from tailrace.cli.jobs import job_manifest, print_settings, run_job
        from tailrace.spark.connect.machine_zone import machine_zone

        settings = settings_of(given := by_option(options), conf or [])
        if given["verbose"]:
            print_settings(settings)
        manifest = job_manifest(job, args or [], settings, executors)
        servers = ServerOptions(
            ray_address=ray_address,
            metrics_host=metrics_host,
            metrics_port=metrics_port,
            ui=ui,
            ui_port=ui_port,
        )
        run_job(manifest, servers, machine_zone())


@app.command(context_settings=JOB_COMES_LAST)
@with_submit_options
def check(
    job: Job, args: JobArguments = None, conf: Conf = None, **options: str | bool | None
) -> None:
    """List all that would be refused in a PySpark job, without touching a sink or a checkpoint."""
    with reporting_errors():
        from tailrace.cli.check import check

        raise typer.Exit(int(not check(job, args or [], conf or [], by_option(options))))


@app.command(context_settings=JOB_COMES_LAST)
@with_submit_options
def migrate(
    job: Job,
    args: JobArguments = None,
    spark_python: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="A Python with Spark 4, which exports the state."),
    ] = None,
    conf: Conf = None,
    **options: str | bool | None,
) -> None:
    """Carry a PySpark job's queries over from Spark's checkpoints, with their state."""
    with reporting_errors():
        from tailrace.cli.migrate import migrate

        migrate(job, args or [], settings_of(by_option(options), conf or []), spark_python)


@app.command()
def connect(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 15002,
    host: Annotated[
        str,
        typer.Option(help="Any but loopback needs SPARK_CONNECT_AUTHENTICATE_TOKEN to be set."),
    ] = "127.0.0.1",
    tls_cert: Pem = None,
    tls_key: Pem = None,
    spark_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help=OPTIONS["spark-version"].help)
    ] = None,
    conf: Conf = None,
    executors: Executors = None,
    ray_address: RayAddress = None,
    ui: Ui = True,
    ui_port: UiPort = None,
) -> None:
    """Serve Spark Connect, for notebooks and other PySpark clients."""
    with reporting_errors():
        from tailrace.cli.jobs import job_manifest, serve

        settings = settings_of({"spark-version": spark_version}, conf or [])
        manifest = job_manifest("connect", [], settings, executors)
        servers = ServerOptions(ray_address=ray_address, ui=ui, ui_port=ui_port)
        serve(manifest, servers, host, port, [tls_key, tls_cert])
