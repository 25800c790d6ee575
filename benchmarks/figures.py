"""What a workload reports, and the table that is made of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

_HEADINGS = ("Workload", "Laneway", "Baseline", "Its figure", "Ratio", "Target")


@dataclass(frozen=True)
class Figure:
    """One quantity beside its baseline, with a value for each run. Lower is better."""

    what: str
    values: Sequence[float]
    baseline: str
    baseline_values: Sequence[float]
    target: float | None = None
    """The highest ratio that is good enough."""
    unit: str = "s"

    @property
    def cells(self) -> tuple[str, ...]:
        ours, theirs = median(self.values), median(self.baseline_values)
        ratio = ours / theirs
        verdict = f"{self.target:g}: {'met' if ratio <= self.target else 'missed'}" if self.target else ""
        return self.what, self._amount(ours), self.baseline, self._amount(theirs), f"{ratio:.3g}", verdict

    def _amount(self, value: float) -> str:
        if self.unit == "s" and value < 0.9995:
            return f"{value * 1000:.3g} ms"
        return f"{value:.3g} {self.unit}"


def table(figures: Iterable[Figure], *, markdown: bool) -> str:
    rows = [_HEADINGS, *(figure.cells for figure in figures)]
    if markdown:
        rows.insert(1, ("---", "---:", "---", "---:", "---:", "---"))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
