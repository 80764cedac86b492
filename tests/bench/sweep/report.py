"""The sweep's results as a table, with the worst first."""

import math
import statistics

_NOISE = 0.1
"""A net time below this share of its baseline cannot be told from the baseline's own variation."""


def net_s(result, clock):
    baseline = result.get("baseline", {}).get(clock, 0)
    return max(result[clock] - baseline, _NOISE * baseline, 1e-6)


def is_same(ours, theirs):
    """Sums and libraries' logarithms differ in their last digits."""

    def agree(a, b):
        try:
            return a == b or math.isclose(float(a), float(b), rel_tol=1e-9)
        except (TypeError, ValueError):
            return False

    if not (isinstance(ours, list) and isinstance(theirs, list)):
        return ours == theirs
    return len(ours) == len(theirs) and all(map(agree, ours, theirs))


def lines(ours, spark, rows, clock, most):
    """Both engines' results are by case. A case that Spark has not run is ranked by its time."""
    timed = {name: result for name, result in ours.items() if clock in result}
    peers = {name: spark[name] for name in timed if clock in spark.get(name, {})}
    ratios = {name: net_s(peer, clock) / net_s(timed[name], clock) for name, peer in peers.items()}
    yield "| Case | Tailrace, net ns a row | Spark | Times Spark, net | Whole query |"
    yield "|---|--:|--:|--:|--:|"
    ranked = sorted(
        timed, key=lambda name: (ratios.get(name, math.inf), -net_s(timed[name], clock))
    )
    for name in ranked[:most]:
        cells = [f"`{name.replace('|', '¦')}`", f"{net_s(timed[name], clock) / rows * 1e9:,.0f}"]
        if name in peers:
            whole = peers[name][clock] / timed[name][clock]
            theirs = net_s(peers[name], clock) / rows * 1e9
            cells += [f"{theirs:,.0f}", f"{ratios[name]:.2f}", f"{whole:.2f}"]
        yield f"| {' | '.join(cells + [''] * (5 - len(cells)))} |"
    yield f"\n{len(timed)} of {len(ours)} cases ran, and {len(peers)} of those on Spark too."
    if ratios:
        slower = sum(ratio < 1 for ratio in ratios.values())
        mean = statistics.geometric_mean(ratios.values())
        yield f"Net of the scan, {slower} are slower than Spark. The geometric mean is {mean:.2f}."
    compared = [name for name, peer in peers.items() if "answer" in peer and "answer" in ours[name]]
    unequal = [n for n in compared if not is_same(ours[n]["answer"], peers[n]["answer"])]
    yield f"{len(compared)} answers were compared, and {len(compared) - len(unequal)} are equal."
    yield from (f"Unequal: {name}" for name in unequal)
    for engine, results in (("Tailrace", ours), ("Spark", spark)):
        failed = [name for name in ours if "error" in results.get(name, {})]
        yield from (f"Failed on {engine}: {name}: {results[name]['error']}" for name in failed)
        lacking = [name for name in ours if "lacks" in results.get(name, {})]
        yield from (f"Not run on {engine}: {name}: {results[name]['lacks']}" for name in lacking)
