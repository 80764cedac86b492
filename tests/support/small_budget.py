"""A budget so small that a few thousand rows spill and take many passes."""

from tailrace.state.budget import Budget


def shrink_budget(monkeypatch, pass_bytes):
    """The sizes keep their proportions. DuckDB keeps its limit, as it cannot run on so little."""
    monkeypatch.setattr(Budget, "part_bytes", pass_bytes // 2)
    monkeypatch.setattr(Budget, "pass_bytes", pass_bytes)
    monkeypatch.setattr(Budget, "buffer_bytes", 2 * pass_bytes)
