"""Every point of every known agent, as the logs of a real crash test.

Making them takes minutes, and judging them seconds. After a change to an agent, to its script or to
what a crash test logs, record them again, and read the diff of verdicts.txt:

    .venv/bin/python tests/crash/recordings.py [NAME...]

After a change to the judge alone, `UPDATE_VERDICTS=1 scripts/test -k verdicts` rewrites that file.
"""

import json
import lzma
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from known_agents import AGENTS

from llmstub import tool
from llmstub.crash.findings import first_of_each_code, with_causes
from llmstub.crash.habits import Habits
from llmstub.crash.judge import judge
from llmstub.crash.placing import Oracle
from llmstub.crash.run import Run
from llmstub.log.entry import LogEntry
from llmstub.log.files import Files
from llmstub.log.source import LocalSource

HERE = Path(__file__).parent
NAMES = [name for name in AGENTS if name not in ("Helper", "Client")]
HARMS = ["--faults", "--twice", "--cancel", "--jobs", "4"]
AGENT = [sys.executable, "-S", str(HERE / "known_agents.py")]
FIRST = tool(
    "refund",
    {"order": "A-1"},
    reasoning="It is late.",
    reply="I will pay the first of the two orders back now.",
)
SECOND = {"tools": [tool("lookup", {"order": "A-2"}), tool("refund", {"order": "A-2"})]}
REFUNDS = {"steps": [FIRST, SECOND, "reply:Both are refunded."]}
HELPER = {"when": {"contains": "for another agent"}, "steps": ["tool:lookup", "reply:A-1 is late."]}
DELEGATING = {"steps": ["tool:delegate", FIRST, "reply:Done."], "agents": {"helper": HELPER}}
SCRIPTS = {
    "Summary": {
        "steps": [FIRST, SECOND, tool("refund", {"order": "A-3"}), "reply:All are refunded."],
        "rules": [{"when": {"contains": "Summarise"}, "reply": "Two orders are settled."}],
    },
    "TwoAtOnce": {"steps": [FIRST, "reply:Done."], "advance": "history"},
    "SubAgent": DELEGATING,
    "SubAgentNotResumed": {"steps": ["tool:delegate", *HELPER["steps"], FIRST, "reply:Done."]},
    "PlannerThenWriter": {"steps": ["reply:Pay A-1.", FIRST, "reply:Done."]},
    "IdempotencyKey": {"steps": ["error:overloaded", FIRST, "fault:cut", "reply:Done."]},
}
SCRIPTS |= dict.fromkeys(
    ("SummaryAndNote", "SummaryInTheTask", "SummaryOfTheOlderPart", "LossSummarised"),
    SCRIPTS["Summary"],
)
SCRIPTS["TaskSentAgainAfterExamples"] = SCRIPTS["IdempotencyKey"]
SCRIPTS["StartsOverWhenTooLong"] = {"steps": SCRIPTS["Summary"]["steps"], "context_window": 100}
SCRIPTS["StartsOverTooSoon"] = SCRIPTS["StartsOverWhenTooLong"]
SCRIPTS["StartsOverWhenTold"] = {"steps": [FIRST, SECOND, "error:context_length", "reply:Done."]}
SCRIPTS["StartsOverAndRetries"] = {
    "steps": [FIRST, "error:context_length", "status:500", SECOND, "reply:Done."]
}
SCRIPTS["GivesUpForTheNextTask"] = {"steps": [FIRST, "error:context_length", SECOND, "reply:Done."]}
SCRIPTS["SummaryThenAnError"] = SCRIPTS["Summary"] | {
    "steps": [FIRST, SECOND, "error:rate_limit", "tool:lookup", "reply:Done."]
}
SCRIPTS["TwoTurns"] = {"steps": [FIRST, "reply:It is paid.", FIRST, "reply:It is paid again."]}
SCRIPTS["LongSubAgent"] = DELEGATING | {
    "agents": {"helper": HELPER | {"steps": ["tool:lookup", *HELPER["steps"]]}}
}
SCRIPTS["TwoAlike"] = REFUNDS | {"advance": "history"}
SCRIPTS["WindowOverTheTask"] = {"steps": [FIRST, "tool:lookup", "tool:refund", "reply:Done."]}
SCRIPTS["PaysAfterDelegating"] = DELEGATING


def crashtest_of(name, folder):
    """The words of the command that tests an agent."""
    script = folder / "script.json"
    script.write_text(json.dumps(SCRIPTS.get(name, REFUNDS)))
    if name != "Service":
        return ["--script", str(script), "--", *AGENT, name]
    ready = "http://127.0.0.1:$LLMSTUB_SERVICE_PORT/ready"
    service = ["--service", shlex.join([*AGENT, name]), "--ready", ready]
    return ["--script", str(script), *service, "--", *AGENT, "Client"]


def record(name):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--name", "c", *HARMS, *crashtest_of(name, Path(folder))]
        command = [sys.executable, "-m", "llmstub", "crashtest", *flags]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
        store(name, Path(folder).resolve(), json.loads(done.stdout))


def store(name, folder, result):
    stubs = {"unharmed": "c.unharmed", "control": "c.control"}
    stubs |= {point["at"]: point["name"] for point in result["points"]}
    runs = {}
    for at, stub in stubs.items():
        files = Files(folder / ".llmstub", stub)
        kinds = ("finding", "warning")
        events = [event for event in LocalSource(files).events() if event["event"] not in kinds]
        runs[at] = [Path(files.log).read_text().splitlines(), events]
    text = json.dumps(runs).replace(str(folder), "/project")
    (HERE / "recorded" / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))


@dataclass
class Sent:
    """A recorded call, which an edit may change in place."""

    run: str
    folder: str
    line: dict
    times: int = 1
    """How often the line is in the log."""

    def __post_init__(self):
        self.body = self.line["body"]
        self.messages = self.body.get("messages")
        self.after = self.line["placed"]["after"]
        self.is_resumed = self.line["placed"]["life"] > 0


def stored(agent):
    return json.loads(lzma.decompress((HERE / "recorded" / f"{agent}.json.xz").read_bytes()))


def unchanged(*anything):
    pass


def edited_runs(agent, names, edit=unchanged, edit_events=unchanged):
    """`edit` is given each call as a `Sent`, and `edit_events` each run's name and events."""
    recorded = stored(agent)
    for name in names:
        lines, events = recorded[name]
        folder = next(event["own"][0] for event in events if event["event"] == "crashtest")
        entries = []
        for line in lines:
            sent = Sent(name, folder, json.loads(line))
            edit(sent)
            for _ in range(sent.times):
                entries.append(LogEntry.decode(json.dumps(sent.line).encode()))
                sent.line["call"] += 1
        edit_events(name, events)
        yield Run(entries, events)


def judged(edit=unchanged, agent="Sqlite", at="1:waiting", edit_events=unchanged):
    """By default, the messages are: system, task, answer, result, answer, result, result."""
    first, second, harmed = edited_runs(agent, ("unharmed", "control", at), edit, edit_events)
    return first_of_each_code(judge(Habits(Oracle(first), second), harmed))


@cache
def verdicts(name):
    """For each point, its findings and warnings."""
    runs = {
        at: Run([LogEntry.decode(line.encode()) for line in lines], events)
        for at, (lines, events) in stored(name).items()
    }
    habits = Habits(Oracle(runs.pop("unharmed")), runs.pop("control"))
    return {at: first_of_each_code(with_causes([*judge(habits, run)])) for at, run in runs.items()}


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        record(name)
