"""A crash test's result as JUnit XML."""

import re
from typing import Any
from xml.etree import ElementTree

from llmstub.core.text import printable


def junit(result: dict[str, Any]) -> bytes:
    cases = [(f"call {point['call']}: {point['moment']}", point) for point in result["points"]]
    cases += [("unharmed", result["unharmed"])] if "unharmed" in result else []
    failures = sum(not case["ok"] for _, case in cases)
    root = ElementTree.Element("testsuites")
    counts = {"tests": str(len(cases)), "failures": str(failures), "errors": "0"}
    suite = ElementTree.SubElement(root, "testsuite", counts, name="llmstub crashtest")
    for name, case in cases:
        test = ElementTree.SubElement(
            suite, "testcase", classname="crashtest", name=name, time=str(case["seconds"])
        )
        if findings := case["findings"]:
            codes = ", ".join(finding["code"] for finding in findings)
            lines = [*(f"{f['code']}: {f['message']}" for f in findings), case["requests_log"]]
            text = re.sub("[\ufffe\uffff]", "?", printable("\n".join(lines)))
            ElementTree.SubElement(test, "failure", message=codes).text = text
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml
