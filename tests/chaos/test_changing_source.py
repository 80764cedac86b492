"""Money moves between accounts in PostgreSQL, and a sink has each branch's totals."""

import random
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle

import pytest

from tests.chaos import faults
from tests.chaos.testbed import ChaosTestbed
from tests.support.databases import Database

TOTAL = 20_000
SQL = """
    SELECT branch, count(*) AS n, sum(balance) AS total, max(balance) AS most, max(step) AS step
    FROM accounts GROUP BY branch
"""
FAULTS = [faults.kill_executor, faults.kill_driver, faults.rescale, faults.pause_executor]
FAULTS += [faults.pause_driver, faults.second_driver, faults.second_driver_then_the_first_wakes]


class Bank(ChaosTestbed):
    def __init__(self, folder, db):
        self.folder, self.db, self.variables = folder, db, db.server.variables
        self.drivers, self.mode, self.arguments, self.sizes = [], "batches", (), cycle([[]])
        self.step, self.totals, self._stopping = 0, set(), threading.Event()
        db(
            "CREATE TABLE accounts (id int PRIMARY KEY, branch int, balance int, step int)",
            "INSERT INTO accounts SELECT n, n % 9, 1000, 0 FROM generate_series(1, 20) n",
            "CREATE TABLE branches (branch int UNIQUE, n int8, total int8, most int, step int)",
        )
        self.spec = {
            "sources": [{"name": "accounts", **db.options(table="accounts"), "primaryKey": ["id"]}],
            "sql": SQL,
            "outputMode": "changes",
            "sink": db.options(table="branches"),
            "checkpoint": {"location": str(folder / "checkpoint")},
        }

    @contextmanager
    def running(self):
        with ExitStack() as stack:
            self._teller = threading.Thread(target=self._transfer)
            self._teller.start()
            stack.callback(self.stop_transfers)
            stack.callback(lambda: [driver.kill_with_children() for driver in self.drivers])
            self.start_driver(2)
            self.wait_for_output()
            yield self

    def _transfer(self):
        """Each transaction closes an account, and shares its money with a new one and another."""
        chance, ids = random.Random(0), list(range(1, 21))
        with self.db.server.connect(self.db.name) as connection:
            while not self._stopping.wait(0.05):
                closed, other = chance.sample(ids, 2)
                step, amount = self.step + 1, chance.randint(-99, 99)
                ids[ids.index(closed)] = 20 + step
                connection.execute(
                    f"BEGIN; INSERT INTO accounts SELECT {20 + step}, {chance.randrange(9)}, "
                    f"balance - {amount}, {step} FROM accounts WHERE id = {closed}; "
                    f"DELETE FROM accounts WHERE id = {closed}; "
                    f"UPDATE accounts SET balance = balance + {amount} WHERE id = {other}; COMMIT"
                )
                [seen] = connection.execute("SELECT sum(n), sum(total) FROM branches")
                self.step, self.totals = step, self.totals | {seen}

    def stop_transfers(self):
        self._stopping.set()
        self._teller.join()

    def wait_for_output(self):
        unsent = self.step + 1
        self.wait(lambda: self.db(f"SELECT 1 FROM branches WHERE step > {unsent}"), "output")
        self.driver.remember_children()


@pytest.mark.timeout(0)  # Each wait has its own.
def test_the_sink_is_always_the_answer_at_some_moment(tmp_path, postgres, monkeypatch, request):
    chance, plan = random.Random(request.config.getoption("--seed")), FAULTS[:2]
    if request.config.getoption("--long"):
        plan = FAULTS * (request.config.getoption("--faults") // 40)
    with Bank(tmp_path, db := Database(postgres, monkeypatch)).running() as bank:
        for fault in chance.sample(plan, len(plan)):
            time.sleep(chance.random() / 4)
            fault(bank, chance)
            bank.wait_for_output()
        bank.stop_transfers()
        bank.wait(lambda: set(db("SELECT * FROM branches")) == set(db(SQL)), "the batch answer")
    assert bank.totals - {(None, None)} == {(20, TOTAL)}
