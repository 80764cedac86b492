import random
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.chaos import faults, mistakes, sinks
from tests.chaos.testbed import ChaosTestbed


@pytest.fixture
def testbed_with(tmp_path, kafka, minio, bucket, postgres):
    def start(mode, *arguments, joined=None):
        servers = kafka, minio, bucket, postgres
        return ChaosTestbed(tmp_path, *servers, mode, arguments, joined=joined).running()

    return start


@pytest.fixture
def joined(tmp_path, minio, bucket, request):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(sinks.joining(name, tmp_path, minio, bucket))
            for name in sinks.chosen(request.config)
        }


def drawn(weights, count, chance):
    """Each kind once, and then more by their weights."""
    kinds = list(weights)
    plan = kinds + chance.choices(kinds, weights.values(), k=count - len(kinds))
    return chance.sample(plan, len(plan))


def planned_faults(config, chance):
    """Each with the mode of any driver that it starts."""
    if config.getoption("--long"):
        plan = drawn(faults.WEIGHTS | mistakes.WEIGHTS, config.getoption("--faults"), chance)
        return [(fault, config.getoption("--mode")) for fault in plan]
    plan = []
    for (mode, kinds), change in zip(
        faults.SHORT_RUN.items(), faults.SHORT_RUN_CHANGES, strict=True
    ):
        plan += [*((fault, mode) for fault in chance.sample(kinds, len(kinds))), change]
    return plan


def endure(testbed, plan, chance):
    resumed_s = []
    for number, (fault, mode) in enumerate(plan, 1):
        testbed.wait_for_the_mode()
        time.sleep(chance.random() / 4)
        testbed.mode = mode
        fault(testbed, chance)
        ended = time.monotonic()
        testbed.wait_for_output()
        waited_s = time.monotonic() - ended
        print(f"{number}: {fault.__name__}, then new output in {waited_s:.1f} s", flush=True)
        if fault is faults.kill_executor:
            resumed_s.append(waited_s)
        assert not testbed.checker.harm
    assert testbed.checker.looks >= len(plan) // 10
    assert testbed.finish() == {}
    print(dict(Counter(fault.__name__ for fault, _ in plan)))
    print(f"{len(testbed.messages.rows):,} rows in each sink, {testbed.checker.looks} looks")
    print(
        "Seconds to new output after an executor's exit:", *(f"{s:.1f}" for s in sorted(resumed_s))
    )


@pytest.mark.timeout(0)  # Each wait has its own.
def test_no_row_is_lost_duplicated_or_withdrawn(testbed_with, joined, request):
    chance = random.Random(request.config.getoption("--seed"))
    plan = planned_faults(request.config, chance)
    with testbed_with(plan[0][1], joined=joined) as testbed:
        endure(testbed, plan, chance)


@pytest.mark.timeout(0)
def test_an_operators_mistake_ends_in_exact_output_or_a_refusal(
    tmp_path, kafka_cluster, minio, bucket, postgres, request
):
    chance, plan = random.Random(request.config.getoption("--seed")), mistakes.SHORT_RUN
    if request.config.getoption("--long"):
        plan = drawn(
            mistakes.WITH_FILES_AND_CLUSTER, request.config.getoption("--faults") // 4, chance
        )
    testbed = ChaosTestbed(
        tmp_path, kafka_cluster, minio, bucket, postgres, "batches", has_files=True
    )
    with testbed.running():
        endure(testbed, [(fault, "batches") for fault in plan], chance)


def test_the_checker_fails_without_the_protection(testbed_with):
    with testbed_with("batches", "unprotected") as testbed:
        faults.trouble(testbed, "fail", "PUT .*/checkpoint/seals/", times=4)
        testbed.wait_for_output()
        harm = testbed.finish()
    assert harm.keys() == {"files", "kafka", "postgres", "delta"}
    assert all("duplicated" in each for each in harm.values())
