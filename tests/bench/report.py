"""The suite's results as Markdown tables."""

from statistics import geometric_mean

from tests.bench import batch_engine
from tests.bench.nexmark import QUERIES
from tests.bench.suite import BARE, DUCKDB, ENGINES, WORKLOADS

OURS, *PEERS = ENGINES
HEADLINES = ["files", "varied", "kafka", "words"]
_COSTS = {
    "startup": ("A query over 100 rows, warm", "seconds", 1, "{:.2f} s"),
    "small": ("100-row batch", "seconds", 1000, "{:.1f} ms"),
    "cold": ("First result, from a cold start", "seconds", 1, "{:.1f} s"),
    "memory": ("Peak memory", "bytes", 2**-20, "{:,.0f} MiB"),
    "tenfold": ("Peak memory, ten times the backlog", "bytes", 2**-20, "{:,.0f} MiB"),
}


def checked(results):
    """The results whose answer another engine confirms, and what is wrong with the others."""
    agreed, problems = {}, []
    for part, by_engine in results.items():
        problems += [
            f"{name} failed in {part}: {result['error'].strip().splitlines()[-1][:300]}"
            for name, result in by_engine.items()
            if "error" in result
        ]
        done = {name: result for name, result in by_engine.items() if "error" not in result}
        answers = {name: result["answer"] for name, result in done.items() if "answer" in result}
        if part.startswith("cores"):
            others = results.get("files", {}) | {"two": results.get("cores-2", {}).get(OURS, {})}
            answers |= {f"{n} again": r["answer"] for n, r in others.items() if "answer" in r}
        if len(set(answers.values())) > 1:
            problems.append(f"The answers to {part} differ, or their sizes did: {answers}")
        elif len(answers) < 2:
            problems.append(f"No second engine has confirmed the answer to {part}.")
        else:
            agreed[part] = done
    return agreed, problems


def rates(by_engine):
    """In millions a second."""
    return {name: each["rows"] / each["seconds"] / 1e6 for name, each in by_engine.items()}


def table(heads, rows):
    lines = [f"| {' | '.join(row)} |".replace("|  |", "| |") for row in [heads, *rows]]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def compared(label, figures, form="{:#.3g}", peers=PEERS):
    """Each engine's figure, and then Tailrace's over each peer's."""
    cells = [form.format(figures[name]) if name in figures else "" for name in [OURS, *peers]]
    ratios = [figures.get(OURS, 0) / figures[name] if name in figures else 0 for name in peers]
    return [label, *cells, *(f"{ratio:.2f}" if ratio else "" for ratio in ratios)]


def heads(first, peers=PEERS):
    return [first, OURS, *peers, *(f"{OURS} / {name}" for name in peers)]


def tables(results):
    def speeds(parts):
        return [compared(WORKLOADS[p].title, rates(results[p])) for p in parts if p in results]

    for first, rows in [
        (heads("M rows or words/s"), speeds(HEADLINES)),
        (["M rows/s", OURS, "Peer", f"{OURS} / peer"], list(_ceilings(results))),
        (["M rows/s", "One core", "Two cores", "Ratio"], list(_scaling(results))),
        (heads("Nexmark, M events/s"), [*speeds(QUERIES), *_means(results)]),
        (heads(""), list(_costs(results))),
    ]:
        if rows:
            yield table(first, rows)


def _ceilings(results):
    if (name := batch_engine.NAME) in results.get("files", {}):
        title = f"{WORKLOADS['files'].title}, beside the same query on {name}"
        yield compared(title, rates(results["files"]), peers=[name])
    for part, name in [("files", DUCKDB), ("files", BARE), ("cores-2", BARE), ("kafka", BARE)]:
        if bare := results.get(part, {}).get(name):
            title = WORKLOADS[part].title if part in WORKLOADS else "The same over a long backlog"
            yield compared(
                f"{title}, beside {bare['by']} alone", rates(results[part]), peers=[name]
            )


def _scaling(results):
    one, two = (rates(results.get(f"cores-{count}", {})) for count in (1, 2))
    for name, label in {OURS: "Ad count, an executor to a core", BARE: "Bare decode"}.items():
        if name in one and name in two:
            yield [label, *(f"{n:.2f}" for n in (one[name], two[name], two[name] / one[name]))]


def _means(results):
    whole = [rates(results[q]) for q in QUERIES if len(results.get(q, {})) == len(ENGINES)]
    if whole:
        means = {name: geometric_mean(each[name] for each in whole) for name in ENGINES}
        yield compared(f"**Geometric mean of {len(whole)}**", means)


def _costs(results):
    for part, (label, key, factor, form) in _COSTS.items():
        if part in results:
            yield compared(label, {n: r[key] * factor for n, r in results[part].items()}, form)
