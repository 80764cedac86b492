"""The queries of one host share its memory budget, as they come and go."""

import pytest
from tailrace import Session

from tests.support.local import Project
from tests.support.servers import wait_until

REPORTS_SHARE = """
from tailrace.state.budget import Budget

def share_mib(budget_mib):
    return Budget(budget_mib << 20).database_bytes >> 20
"""


@pytest.fixture
def session():
    with Session(calls_back=True) as session:
        yield session


class Reporter:
    """A query whose function says how much memory DuckDB may use in its executor."""

    def __init__(self, session, folder, budget_mib):
        self._project, self._budget_mib = Project(folder), budget_mib
        (folder / "own.py").write_text(REPORTS_SHARE)
        spec = self._project.spec(
            self._project.source("v INT"),
            "SELECT share_mib(v) AS v FROM t",
            functions=[{"name": "share_mib", "file": str(folder / "own.py"), "returns": "INT"}],
            executors={"replicas": 1},
            state={"memoryBudget": f"{budget_mib}Mi"},
        )
        self.query = session.start({"spec": spec})

    def share_mib(self):
        self._project.add([{"v": self._budget_mib}])
        self.query.process_all_available()
        return self.query.table()["v"][-1].as_py()


def test_processes_split_the_budget_and_start_only_where_it_has_room(session, tmp_path):
    first = Reporter(session, tmp_path / "first", 1280)
    assert first.share_mib() == (1280 - 288) // 2
    second = Reporter(session, tmp_path / "second", 1280)
    halved = (1280 - 2 * 288) // 2 // 2
    wait_until(lambda: first.share_mib() == second.share_mib() == halved, "equal shares")
    third = Reporter(session, tmp_path / "third", 1280)
    assert third.share_mib() == halved
    assert len(session.driver(1)._executors._slots) == 2
    second.query.stop()
    third.query.stop()
    wait_until(lambda: first.share_mib() == (1280 - 2 * 288) // 2, "the share to grow again")
