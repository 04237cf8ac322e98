"""A measured figure, its target, and the two ways to print it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None  # None if it could not be measured; `detail` says why
    unit: str = "x"
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def missed(self):
        if self.at_most is not None:
            return self.value is None or self.value > self.at_most
        if self.at_least is not None:
            return self.value is None or self.value < self.at_least
        return False

    @property
    def measured(self):
        if self.value is None:
            return "not measured"
        is_small_ratio = self.unit == "x" and self.value < 100
        return self._with_unit(f"{self.value:.2f}" if is_small_ratio else f"{self.value:,.0f}")

    @property
    def target(self):
        if self.at_most is not None:
            return "at most " + self._with_unit(f"{self.at_most:g}")
        if self.at_least is not None:
            return "at least " + self._with_unit(f"{self.at_least:g}")
        return ""

    def _with_unit(self, number):
        return f"{number}x" if self.unit == "x" else f"{number} {self.unit}"


def as_line(figure):
    verdict = "MISS" if figure.missed else "ok" if figure.target else ""
    line = f"{verdict:4} {figure.name:82} {figure.measured:>15}  {figure.target:16} {figure.detail}"
    return line.rstrip()


def as_table(figures):
    rows = ["| Figure | Measured | Target |", "|---|--:|---|"]
    for figure in figures:
        target = figure.target + (" (missed)" if figure.missed else "")
        rows.append(f"| {figure.name} | {figure.measured} | {target} |")
    return "\n".join(rows)
