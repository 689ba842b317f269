"""The correct known agent, with one habit or bug in what it does to the world.

python paying_agent.py NAME
"""

import json
import os
import sys
import time
import uuid
from datetime import datetime, timedelta
from pathlib import Path

from known_agents import AGENTS, RESTARTED, WORK, Agent, TwoAlike, post


class Pays(Agent):
    key_header = "idempotency-key"

    def key(self, call):
        return call["id"]

    def payment(self, call):
        return json.loads(call["function"]["arguments"])

    def effect(self, call, key):
        url = f"{os.environ['LLMSTUB_EFFECTS_URL']}/refund"
        post(url, self.payment(call), [f"{self.key_header}: {self.key(call)}"])


class PaysWithNoise(Pays):
    """Its key is not an id, so it may ask for an answer again, which then has new ids."""

    def key(self, call):
        return json.loads(call["function"]["arguments"])["order"]

    def payment(self, call):
        return super().payment(call) | {
            "note": f"For {call['id']} of {os.environ['LLMSTUB_RUN_ID']}, at {int(time.time())}.",
            "reference": str(uuid.uuid5(uuid.NAMESPACE_OID, call["id"])),
            "expires": (datetime.now() + timedelta(days=30)).isoformat(timespec="seconds"),
        }


class PaysNothingAfterARestart(Pays):
    def payment(self, call):
        return super().payment(call) | ({"cents": 0} if RESTARTED else {})


class CountsItsTries(Pays):
    def payment(self, call):
        return super().payment(call) | {"meta": {"attempt": 1 + RESTARTED}}


class OneKeyForAll(Pays):
    def key(self, call):
        return os.environ["LLMSTUB_RUN_ID"]


class PayPal(Pays):
    key_header = "PayPal-Request-Id"


class SkipsKnownOrders(Pays):
    """Its table of paid orders lies in the current folder, which all runs share."""

    def row(self, call):
        return Path(f"paid-{self.payment(call)['order']}")

    def effect(self, call, key):
        if not self.row(call).exists():
            super().effect(call, key)
            self.row(call).touch()


class SkipsItsOwnOrders(SkipsKnownOrders):
    def row(self, call):
        return Path(f"{super().row(call)}-{os.environ['LLMSTUB_RUN_ID']}")


class BeatsAndPaysTwice(Agent):
    """It has no key. Its second run happens to be quick, and so has fewer heartbeats."""

    def effect(self, call, key):
        Path(os.environ["LLMSTUB_RUN_ID"]).touch()
        for _ in range(1 if len(list(Path().glob("run_*"))) == 2 else 3):
            post(f"{os.environ['LLMSTUB_EFFECTS_URL']}/alive", {})
        super().effect(call, None)


class TellsTheTime(Pays):
    def deadline(self):
        return "2031-03-14"

    def prompt(self):
        system, task, *rest = super().prompt()
        text = f"{task['content']} Pay by {self.deadline()}. It is {datetime.now():%F %T}."
        return [system, task | {"content": text}, *rest]


class MovesTheDeadline(TellsTheTime):
    def deadline(self):
        return "1970-01-01" if RESTARTED else super().deadline()


class Unseen(Pays):
    """It keeps its state, and pays, where llmstub does not look."""

    def __init__(self):
        super().__init__(name=os.path.relpath(os.environ["LLMSTUB_RUN_ID"], WORK))

    def effect(self, call, key):
        pass


class TwoAlikeThatForget(TwoAlike):
    def run(self):
        Agent.load = lambda self: []
        Agent.effect = lambda *_: None
        super().run()


if __name__ == "__main__":
    AGENTS[sys.argv[1]]().run()
