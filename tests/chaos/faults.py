"""The faults. Each gets the test bed and a seeded random generator, and undoes what it does."""

import time

from tailrace.connectors.kafka import cluster

from tests.chaos.proxy import Trouble
from tests.support.processes import paused

_REQUESTS = [
    *(f"PUT .*/checkpoint/{folder}/" for folder in ("offsets", "commits", "seals", "state")),
    "PUT .*/files/part",
    "PUT .*/_delta_log/",
    "DELETE |POST ",
    ".",
]
_PAST_THE_HEALTH_CHECK_S = 25


def an_executor(testbed, chance):
    return chance.choice(testbed.wait(testbed.driver.executors, "an executor"))


def kill_executor(testbed, chance):
    an_executor(testbed, chance).kill()


def pause_executor(testbed, chance):
    with paused(an_executor(testbed, chance)):
        time.sleep(chance.uniform(0.2, 2))


def freeze_executor(testbed, chance):
    """For so long that it is replaced."""
    with paused(an_executor(testbed, chance)):
        time.sleep(_PAST_THE_HEALTH_CHECK_S)


def kill_driver(testbed, chance):
    (old := testbed.driver).kill()
    testbed.start_driver(chance.randint(1, 3))
    testbed.wait_for_output()
    old.kill_with_children()


def pause_driver(testbed, chance):
    with paused(testbed.driver.process):
        time.sleep(chance.uniform(0.2, 2))


def second_driver(testbed, chance):
    old = testbed.driver
    testbed.start_driver(chance.randint(1, 3))
    testbed.expect_stop(old, "Fenced: ")


def second_driver_then_the_first_wakes(testbed, chance):
    with paused((old := testbed.driver).process):
        testbed.start_driver(chance.randint(1, 3))
        testbed.wait_for_output()
    testbed.expect_stop(old, "Fenced: ")


def rescale(testbed, chance):
    now = len(testbed.driver.executors())
    testbed.driver.tell(wanted := chance.choice([n for n in (1, 2, 3) if n != now]))
    testbed.wait(lambda: len(testbed.driver.executors()) == wanted, "the new size")


def restart_broker(testbed, chance):
    with testbed.kafka.down():
        time.sleep(chance.random())


def pause_broker(testbed, chance):
    """At times for so long that requests time out."""
    with paused(testbed.kafka.process):
        time.sleep(chance.uniform(0.5, 2 * cluster.TIMEOUT_S))


def restart_database(testbed, chance):
    with chance.choice(testbed.servers).down():
        time.sleep(chance.random())


def restart_all_databases(testbed, chance):
    """One by one, since the query would wait at the first and never notice the others."""
    for server in testbed.servers:
        with server.down():
            time.sleep(chance.random() / 2)
        testbed.wait_for_output()


def pause_database(testbed, chance):
    with paused(chance.choice(testbed.servers).process):
        time.sleep(chance.uniform(0.5, 12))


def trouble(testbed, kind, requests, times, stall_s=0):
    testbed.proxy.trouble = made = Trouble(kind, requests, times, stall_s)
    testbed.wait(lambda: not made.times, f"requests like {requests}")


def s3_fails(testbed, chance):
    # The client itself tries four times.
    trouble(testbed, "fail", chance.choice(_REQUESTS), chance.randint(4, 9))


def s3_stalls(testbed, chance):
    trouble(testbed, "stall", chance.choice(_REQUESTS), 1, chance.uniform(0.5, 3))


def s3_loses_replies(testbed, chance):
    trouble(testbed, "lose", chance.choice(_REQUESTS), chance.randint(1, 6))


def write_lands_after_its_driver_died(testbed, chance):
    trouble(testbed, "stall", chance.choice(_REQUESTS[:6]), 1, chance.uniform(3, 10))
    kill_driver(testbed, chance)


WEIGHTS = {
    kill_executor: 8,
    pause_executor: 3,
    freeze_executor: 0.4,
    kill_driver: 2,
    pause_driver: 3,
    second_driver: 1.5,
    second_driver_then_the_first_wakes: 1.5,
    write_lands_after_its_driver_died: 1,
    rescale: 4,
    restart_broker: 1,
    pause_broker: 1,
    restart_database: 4,
    pause_database: 1,
    s3_fails: 6,
    s3_stalls: 3,
    s3_loses_replies: 6,
}
SHORT_RUN = {
    "continuous": [kill_executor, pause_executor, rescale, restart_broker, s3_fails],
    "batches": [
        *(kill_executor, pause_driver, restart_all_databases),
        *(s3_fails, s3_stalls, s3_loses_replies),
    ],
}
SHORT_RUN_CHANGES = [(kill_driver, "batches"), (second_driver_then_the_first_wakes, "continuous")]
"""Each of these follows one of the lists above, and starts a driver in the other mode."""
