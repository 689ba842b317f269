"""A crash test's result: as JSON, a table, JUnit XML and a page."""

import re
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from llmstub.core.kinds import Finding
from llmstub.core.text import count, printable, shorten
from llmstub.crash.points import Point
from llmstub.log.files import Files
from llmstub.log.source import LocalSource
from llmstub.views import page
from llmstub.views.page_data import Json, Texts
from llmstub.views.transcript import shortened_transcript


@dataclass
class RunResult:
    """The verdict on one point, or on an unharmed run."""

    point: Point
    findings: list[Finding]
    warnings: list[Finding]
    files: Files
    output: str
    seconds: float

    @property
    def at(self) -> str:
        """The point, as ``--at`` takes it."""
        return str(self.point)

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def name(self) -> str:
        """That of its stub, for ``sink show``."""
        return self.files.name

    def progress(self, counter: str) -> str:
        lines = [f"{counter:9} {self.at:24} {'ok' if self.ok else 'FAILED'} ({self.seconds:.2f} s)"]
        for found in self.findings:
            lines.append(f"    {found['code']}: {' '.join(shorten(found['message'], 700).split())}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        where = {}
        if self.point:
            where = {"call": self.point[0].call, "moment": self.point[0].moment, "at": self.at}
        return {
            **where,
            "ok": self.ok,
            "findings": self.findings,
            "warnings": self.warnings,
            "requests_log": self.files.log,
            "name": self.name,
            "output": self.output,
            "seconds": round(self.seconds, 2),
        }


@dataclass
class CrashResult:
    """What a crash test found."""

    points: list[RunResult] = field(default_factory=list)
    not_reached: list[Point] = field(default_factory=list)
    """Saves and effects that the unharmed runs both had, and their point's runs did not."""
    findings: list[Finding] = field(default_factory=list)
    """Those about the whole test, and no one point."""
    notes: list[str] = field(default_factory=list)
    """Sentences about what could not be checked."""
    not_tried: list[str] = field(default_factory=list)
    """What was left out, each with the flag that would try it."""
    unharmed_runs: list[RunResult] = field(default_factory=list)
    unharmed: RunResult | None = None
    """The unharmed run, if it failed."""
    error: str = ""
    hint: str = ""

    @property
    def ok(self) -> bool:
        return not self.error

    def check(self) -> None:
        """Unless all passed, raise ``AssertionError`` with the table and a failing trace."""
        __tracebackhide__ = True
        if self.ok:
            return
        lines = [self.error, self.table() if self.points else "", self.hint]
        if failed := self.unharmed or next((point for point in self.points if not point.ok), None):
            lines += [
                "",
                failed.progress("First:"),
                shortened_transcript(LocalSource(failed.files)),
            ]
        raise AssertionError(printable("\n".join([*lines, self.not_tried_line]).strip()))

    @property
    def not_tried_line(self) -> str:
        return f"Not tried: {', '.join(self.not_tried)}." if self.not_tried else ""

    def __repr__(self) -> str:
        """pytest shows it for a failed ``assert result.ok``."""
        return f"<CrashResult: {self.error or f'{len(self.points)} points passed.'}>"

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "ok": self.ok,
            "points": [point.to_json() for point in self.points],
            "findings": self.findings,
            "not_reached": list(map(str, self.not_reached)),
            "not_tried": self.not_tried,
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
                groups.setdefault(found["code"], []).append(point.at)
        groups["not reached"] = list(map(str, self.not_reached))
        for point in self.points:
            for found in point.warnings:
                groups.setdefault(f"{found['code']} (warning)", []).append(point.at)
        groups = {name: labels for name, labels in groups.items() if labels}
        width = max(map(len, groups), default=0)
        lines = [
            f"{name:{width}}  {len(labels):3}  {', '.join(labels[:6])}{', …' if labels[6:] else ''}"
            for name, labels in groups.items()
        ]
        passed = sum(point.ok for point in self.points)
        total = count(len(self.points) + len(self.not_reached), "point")
        lines.append(f"{passed} of {total} passed.")
        lines += [f"The whole test FAILED: {found['code']}" for found in self.findings]
        return "\n".join(["", *lines, ""])


def junit(result: CrashResult) -> bytes:
    runs = [*result.points, *filter(None, [result.unharmed])]
    root = ElementTree.Element("testsuites")
    counts = {
        "tests": str(len(runs) + len(result.not_reached) + len(result.findings)),
        "failures": str(sum(not run.ok for run in runs) + len(result.findings)),
        "errors": "0",
        "skipped": str(len(result.not_reached)),
    }
    suite = ElementTree.SubElement(root, "testsuite", counts, name="llmstub crashtest")
    for run in runs:
        case = _case(suite, run.at, run.seconds)
        if not run.ok:
            codes = ", ".join(found["code"] for found in run.findings)
            text = f"{_lines(run.findings)}\n{_as_xml(run.files.log)}"
            ElementTree.SubElement(case, "failure", message=codes).text = text
        if run.warnings:
            ElementTree.SubElement(case, "system-out").text = _lines(run.warnings)
    for found in result.findings:
        case = _case(suite, found["code"], 0)
        ElementTree.SubElement(case, "failure", message=found["code"]).text = _lines([found])
    for point in result.not_reached:
        ElementTree.SubElement(_case(suite, str(point), 0), "skipped", message="not reached")
    if notes := _notes(result):
        ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_as_xml, notes))
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml


def _notes(result: CrashResult) -> list[str]:
    return list(filter(None, [*result.notes, result.not_tried_line]))


def _case(suite: ElementTree.Element, label: str, seconds: float) -> ElementTree.Element:
    name = f"call {label.replace(':', ': ', 1)}" if ":" in label else label
    attributes = {"classname": "crashtest", "name": _as_xml(name), "time": str(round(seconds, 2))}
    return ElementTree.SubElement(suite, "testcase", attributes)


def _lines(findings: list[Finding]) -> str:
    return "\n".join(_as_xml(f"{found['code']}: {found['message']}") for found in findings)


def _as_xml(text: str) -> str:
    """One line, with no character that XML forbids."""
    return re.sub("[\ufffe\uffff]", "?", printable(text)).replace("\n", "\\n")


def report(result: CrashResult, name: str) -> bytes:
    """A grid of the points, each of which opens its trace."""
    results = [*result.unharmed_runs, *result.points]
    texts = Texts()
    runs = [page.run_of(LocalSource(run.files), None, texts) for run in results]
    cells = [_cell(run, index) for index, run in enumerate(results)]
    for point in result.not_reached:
        cells.append(
            {"call": point[0].call, "at": str(point), "run": None, "findings": [], "warnings": []}
        )
    grid = {"name": name, "cells": cells, "notes": _notes(result), "findings": result.findings}
    grid["error"] = result.error if result.unharmed else ""
    return page.render(runs, texts, grid=grid).encode()


def _cell(run: RunResult, index: int) -> Json:
    return {
        "call": run.point[0].call if run.point else None,
        "at": run.at,
        "run": index,
        "findings": [found["code"] for found in run.findings],
        "warnings": [found["code"] for found in run.warnings],
    }
