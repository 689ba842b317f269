"""A crash test's result as JUnit XML."""

import re
from xml.etree import ElementTree

from llmstub.core.kinds import Finding
from llmstub.core.text import printable
from llmstub.crash.results import CrashResult


def junit(result: CrashResult) -> bytes:
    runs = [*result.points, *filter(None, [result.unharmed])]
    root = ElementTree.Element("testsuites")
    counts = {
        "tests": str(len(runs) + len(result.not_reached)),
        "failures": str(sum(bool(run.findings) for run in runs)),
        "errors": "0",
        "skipped": str(len(result.not_reached)),
    }
    suite = ElementTree.SubElement(root, "testsuite", counts, name="llmstub crashtest")
    for run in runs:
        case = _case(suite, run.label, run.seconds)
        if run.findings:
            codes = ", ".join(found["code"] for found in run.findings)
            text = f"{_lines(run.findings)}\n{_as_xml(run.requests_log)}"
            ElementTree.SubElement(case, "failure", message=codes).text = text
        if run.warnings:
            ElementTree.SubElement(case, "system-out").text = _lines(run.warnings)
    for point in result.not_reached:
        ElementTree.SubElement(_case(suite, str(point), 0), "skipped", message="not reached")
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml


def _case(suite: ElementTree.Element, label: str, seconds: float) -> ElementTree.Element:
    name = label if label == "unharmed" else f"call {label.replace(':', ': ', 1)}"
    attributes = {"classname": "crashtest", "name": _as_xml(name), "time": str(round(seconds, 2))}
    return ElementTree.SubElement(suite, "testcase", attributes)


def _lines(findings: list[Finding]) -> str:
    return "\n".join(_as_xml(f"{found['code']}: {found['message']}") for found in findings)


def _as_xml(text: str) -> str:
    """One line, with no character that XML forbids."""
    return re.sub("[\ufffe\uffff]", "?", printable(text)).replace("\n", "\\n")
