"""A crash test's result, as its JSON has it."""

from dataclasses import dataclass, field
from typing import Any

from llmstub.core.kinds import Finding
from llmstub.core.text import count
from llmstub.crash.points import Point


@dataclass
class RunResult:
    """The verdict on one point, or with no point on an unharmed run."""

    point: Point | None
    findings: list[Finding]
    warnings: list[Finding]
    name: str
    requests_log: str
    output: str
    seconds: float

    @property
    def label(self) -> str:
        return str(self.point or "unharmed")

    def to_json(self) -> dict[str, Any]:
        where = {}
        if self.point:
            where = {"call": self.point.call, "moment": self.point.moment, "at": str(self.point)}
        return {
            **where,
            "ok": not self.findings,
            "findings": self.findings,
            "warnings": self.warnings,
            "requests_log": self.requests_log,
            "name": self.name,
            "output": self.output,
            "seconds": round(self.seconds, 2),
        }


@dataclass
class CrashResult:
    points: list[RunResult] = field(default_factory=list)
    not_reached: list[Point] = field(default_factory=list)
    """Saves and effects that the unharmed runs both had, and their point's runs did not."""
    notes: list[str] = field(default_factory=list)
    """Sentences about what could not be checked."""
    unharmed_runs: list[RunResult] = field(default_factory=list)
    unharmed: RunResult | None = None
    """The unharmed run, if it failed."""
    error: str = ""
    hint: str = ""

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "ok": not self.error,
            "points": [point.to_json() for point in self.points],
            "not_reached": list(map(str, self.not_reached)),
            "warnings": self.notes,
        }
        if self.unharmed:
            result["unharmed"] = self.unharmed.to_json()
        if self.error:
            result |= {"error": self.error, "hint": self.hint}
        return result

    def table(self) -> str:
        """The points, grouped by what was found at them."""
        groups: dict[str, list[str]] = {}
        for point in self.points:
            for found in point.findings:
                groups.setdefault(found["code"], []).append(point.label)
        groups["not reached"] = list(map(str, self.not_reached))
        for point in self.points:
            for found in point.warnings:
                groups.setdefault(f"{found['code']} (warning)", []).append(point.label)
        groups = {name: labels for name, labels in groups.items() if labels}
        width = max(map(len, groups), default=0)
        lines = [
            f"{name:{width}}  {len(labels):3}  {', '.join(labels[:6])}{', …' if labels[6:] else ''}"
            for name, labels in groups.items()
        ]
        passed = sum(not point.findings for point in self.points)
        total = count(len(self.points) + len(self.not_reached), "point")
        return "\n".join(["", *lines, f"{passed} of {total} passed.", ""])
