"""What `tailrace inspect` and `tailrace savepoint` print."""

import json
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa
import typer
from rich.console import Console
from rich.filesize import decimal as size

from tailrace.checkpoint.records import Json
from tailrace.inspection.integrity import find_bad_files
from tailrace.inspection.reader import Checkpoint
from tailrace.monitor.text import plural, printable, rows_table, time_of

_SHOWN_ROWS = 100
_PIPED_WIDTH = 10_000
_LONGEST_INPUT = 60


def show_summary(checkpoint: Checkpoint, as_json: bool) -> None:
    from tailrace.inspection.summary import (
        summary_of,
    )  # Imported late, because savepoints do not need the planner.

    summary = summary_of(checkpoint)
    if as_json:
        return print(json.dumps(summary, indent=2))
    _say(*_aligned(_overview(summary)))
    sources = summary["sources"].items()
    _section("Sources", [(n, s["reads"], _compact(s["offsets"])) for n, s in sources])
    heads = "batch", "time (UTC)", "watermark", "input", "read"
    _section("Batches", list(map(_batch, summary["batches"])), heads)
    if summary["state"]:
        _say("", "State", *(line for each in summary["state"] for line in _state(each)))
    _section("Savepoints", list(map(_savepoint, summary["savepoints"])))
    sizes = summary["sizes"].items()
    return _section("Sizes", [(n, plural(s["files"], "file"), size(s["bytes"])) for n, s in sizes])


def show_check(checkpoint: Checkpoint, as_json: bool) -> None:
    faults = find_bad_files(checkpoint)
    if as_json:
        print(json.dumps({"location": checkpoint.url, "faults": faults}, indent=2))
    else:
        verdict = f"has {plural(len(faults), 'bad file')}" if faults else "is intact"
        _say(*faults, f"{checkpoint.url} {verdict}.")
    raise typer.Exit(1 if faults else 0)


def show_rows(checkpoint: Checkpoint, sql: str, limit: int | None, as_json: bool) -> None:
    from tailrace.inspection.state_sql import query_state

    if as_json:
        for piece in query_state(checkpoint, sql, as_json=True, limit=limit):
            lines = "".join(f"{line}\n" for line in piece[0].to_pylist())
            print(re.sub(r"[^ -~\n]+", lambda found: json.dumps(found[0])[1:-1], lines), end="")
        return
    most = limit or _SHOWN_ROWS
    rows = pa.concat_tables(query_state(checkpoint, sql, limit=most + 1))
    console = Console() if Console().is_terminal else Console(width=_PIPED_WIDTH)
    console.print(rows_table(rows.slice(0, most)))
    more = f"The first {plural(most, 'row')}. --limit shows more."
    print(more if len(rows) > most else f"{plural(len(rows), 'row')}.")


def show_created(savepoint: Json, as_json: bool) -> None:
    if as_json:
        return print(json.dumps(savepoint, indent=2))
    return _say(
        f"Saved batch {savepoint['batch']} ({size(savepoint['bytes'])}) as {savepoint['path']}",
        "A query that starts from it needs new sinks if this one writes more after that batch.",
    )


def show_savepoints(savepoints: list[Json], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(savepoints, indent=2))
    return _say(*_aligned(list(map(_savepoint, savepoints))) or ["There are no savepoints."])


def _overview(summary: Json) -> list[Sequence[str]]:
    last, origin, letters = summary["lastBatch"], summary["restoredFrom"], summary["deadLetters"]
    caveat = "" if summary["published"] else ", whose output may not have reached the sinks yet"
    greatest = summary["greatestEventTimesMs"].items()
    lines = {
        summary["kind"].capitalize(): summary["location"],
        "Query name": summary["queryName"],
        "Query id": summary["queryId"],
        "Started from": origin and f"{origin['savepoint']}, at batch {origin['batch']}",
        "Last commit": f"batch {last}{caveat}" if last else "none yet",
        "Pending": (n := summary["pendingBatch"]) and f"batch {n}, running or to be replayed",
        "Watermark": _time(summary["watermarkMs"]),
        "Latest event": ", ".join(f"{_time(ms)} in {name}" for name, ms in greatest if ms),
        "Dead letters": f"in the Kafka topic {letters['topic']}"
        if "topic" in letters
        else letters["files"] and f"{size(letters['bytes'])} in {letters['path']}",
    }
    return [(label, text) for label, text in lines.items() if text]


def _batch(batch: Json) -> Sequence[str]:
    read = ", ".join(f"{name} {_compact(terms)}" for name, terms in batch["inputs"].items())
    return (
        f"{batch['batch']}{'' if batch['committed'] else ' (pending)'}",
        _time(batch["timeMs"]),
        _time(batch["watermarkMs"]),
        size(batch["inputBytes"]),
        read if len(read) <= _LONGEST_INPUT else f"{read[:_LONGEST_INPUT]}...",
    )


def _state(state: Json) -> Iterable[str]:
    stored = f"{plural(state['storedRows'], 'stored row')}, {size(state['bytes'])}"
    yield f"  {state['table'] or '(no table)'}: {state['operator']}, {stored}"
    for name, kind in state["columns"].items():
        yield f"    {name if name.isidentifier() else f'`{name}`'} {kind}"


def _savepoint(savepoint: Json) -> Sequence[str]:
    name, path, batch = savepoint["name"], savepoint["path"], savepoint["batch"]
    if batch is None:
        return name, "unfinished", "", "", path
    return name, f"batch {batch}", _time(savepoint["createdMs"]), size(savepoint["bytes"]), path


def _section(title: str, rows: list[Sequence[str]], heads: Sequence[str] = ()) -> None:
    if rows:
        _say("", title, *(f"  {line}" for line in _aligned([heads, *rows] if heads else rows)))


def _aligned(rows: list[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _compact(terms: Json) -> str:
    return json.dumps(terms, separators=(",", ":"), ensure_ascii=False)


def _time(millis: int | None) -> str:
    return "" if millis is None else time_of(millis)


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))
