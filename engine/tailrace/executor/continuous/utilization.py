"""How busy an executor is in continuous mode."""

from dataclasses import dataclass

# Under full load even the shortest step is mostly work on rows, so the fixed cost has a limit.
_MOST_FIXED_S = 0.005


@dataclass
class StepTimes:
    """Steps run back to back at any load, so only the time beyond each one's fixed cost counts."""

    steps: int = 0
    total_s: float = 0
    least_s: float = _MOST_FIXED_S

    def add(self, seconds: float) -> None:
        self.steps, self.total_s = self.steps + 1, self.total_s + seconds
        self.least_s = min(self.least_s, seconds)

    @property
    def variable_s(self) -> float:
        return self.total_s - (self.steps - 1) * self.least_s
