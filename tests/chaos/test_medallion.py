import random
import time
from collections import Counter

import pytest

from tests.chaos import faults
from tests.chaos.medallion import MedallionTestbed
from tests.chaos.proxy import Trouble

_WRITES = [
    "PUT .*/bronze/_delta_log/",
    "PUT .*/silver/_delta_log/",
    "PUT .*/_checkpoints/.*/commits/",
]


def s3_fails(testbed, chance):
    faults.trouble(testbed, "fail", chance.choice([*_WRITES, "."]), chance.randint(4, 9))


def s3_loses_replies(testbed, chance):
    faults.trouble(testbed, "lose", chance.choice(_WRITES), chance.randint(1, 6))


def write_lands_after_its_driver_died(testbed, chance):
    faults.trouble(testbed, "stall", chance.choice(_WRITES), 1, chance.uniform(3, 10))
    faults.kill_driver(testbed, chance)


def driver_dies_after_a_merge(testbed, chance):
    """Before the batch is marked as done, so that the next driver merges it again."""
    testbed.proxy.trouble = made = Trouble("fail", "PUT .*/_checkpoints/silver/.*commits/", 1000)
    testbed.wait(lambda: made.times < 1000, "a commit")
    testbed.driver.kill_with_children()
    testbed.proxy.trouble = None
    testbed.start_driver(chance.randint(1, 2))


WEIGHTS = {
    faults.kill_executor: 4,
    faults.pause_executor: 1,
    faults.pause_driver: 2,
    faults.kill_driver: 2,
    faults.second_driver: 1,
    faults.second_driver_then_the_first_wakes: 1,
    faults.restart_broker: 1,
    s3_fails: 4,
    s3_loses_replies: 4,
    write_lands_after_its_driver_died: 2,
    driver_dies_after_a_merge: 2,
}


@pytest.mark.timeout(0)  # Each wait has its own.
def test_kafka_to_bronze_to_silver_by_merge(tmp_path, kafka, minio, bucket, request):
    chance = random.Random(request.config.getoption("--seed"))
    plan = [faults.kill_executor, s3_loses_replies, driver_dies_after_a_merge]
    if request.config.getoption("--long"):
        count = request.config.getoption("--faults") // 4
        plan = [*WEIGHTS, *chance.choices(list(WEIGHTS), WEIGHTS.values(), k=count - len(WEIGHTS))]
    with MedallionTestbed(tmp_path, kafka, minio, bucket).running() as testbed:
        for number, fault in enumerate(chance.sample(plan, len(plan)), 1):
            time.sleep(chance.random() / 4)
            fault(testbed, chance)
            testbed.wait_for_output()
            print(f"{number}: {fault.__name__}", flush=True)
            assert not testbed.harm
        rows = testbed.finish()
        assert not testbed.harm
        for name in ("bronze", "silver"):
            commits = Counter(each["operation"] for each in testbed.table(name).history())
            print(f"{name}: {dict(commits)}")
            assert commits["OPTIMIZE"] or name == "silver"
        print(
            f"{rows:,} rows. The job failed {len(testbed.exits)} times.", *testbed.exits, sep="\n"
        )


@pytest.mark.long
@pytest.mark.timeout(0)
def test_the_checker_fails_without_the_merges_transaction(tmp_path, kafka, minio, bucket):
    with MedallionTestbed(tmp_path, kafka, minio, bucket, ["unprotected"]).running() as testbed:
        driver_dies_after_a_merge(testbed, random.Random(0))
        testbed.finish()
    assert "silver differs from the topic" in testbed.harm
