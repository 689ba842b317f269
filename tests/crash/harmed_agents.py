"""Agents for the harms beyond one kill. Each bug stands beside a twin that is correct.

python harmed_agents.py NAME
"""

import fcntl
import json
import os
import signal
import sqlite3
import sys
import threading
import time
from pathlib import Path

from known_agents import AGENTS, WORK, Agent, ResultReplaced, Service, SubAgent, post, user

QUESTIONS = sys.argv[2:] or ["Refund the orders 1 and 2.", "Refund the order 3."]


# A second kill


class RewritesAtomically(Agent):
    """It writes its history anew before it closes an open call."""

    def rewrite(self):
        self.save()

    def resume(self):
        if self.open_calls():
            self.rewrite()
        super().resume()


class RewritesInPlace(RewritesAtomically):
    def rewrite(self):
        Path(self.path).write_text(json.dumps(self.history))


class ClaimsWhileAlive(Agent):
    """A recovery claims the session, under the id of its process."""

    claim = Path(WORK, "claim")

    def is_claimed(self):
        owner = self.claim.read_text() if self.claim.exists() else ""
        return bool(owner) and Path("/proc", owner).exists()

    def run(self):
        is_recovery = bool(self.history)
        if is_recovery and self.is_claimed():
            sys.exit("Another worker has the session.")
        if is_recovery:
            self.claim.write_text(str(os.getpid()))
        super().run()
        self.claim.unlink(missing_ok=True)


class ClaimsForEver(ClaimsWhileAlive):
    def is_claimed(self):
        return self.claim.exists()


# Two copies


class NoLock(Agent):
    pass


class WaitsForTheLock(Agent):
    mode = fcntl.LOCK_EX

    def run(self):
        with open(os.path.join(WORK, "lock"), "a") as lock:
            fcntl.flock(lock, self.mode)
            self.reload()
            super().run()

    def reload(self):
        self.history = self.load()


class LeavesIfLocked(WaitsForTheLock):
    mode = fcntl.LOCK_EX | fcntl.LOCK_NB


class ReadsBeforeTheLock(WaitsForTheLock):
    def reload(self):
        pass


class RemindsMeanwhile(WaitsForTheLock):
    def run(self):
        url = f"{os.environ['LLMSTUB_EFFECTS_URL']}/remind"
        if not self.history:
            threading.Timer(0.5, post, [url, {}]).start()
        super().run()


class SlowToResume(Agent):
    def resume(self):
        time.sleep(1.2)
        super().resume()


class Fenced(Agent):
    """The latest copy has the lease. An earlier one finds out when it saves, and gives up."""

    def load(self):
        self.database = sqlite3.connect(os.path.join(WORK, "state.db"))
        self.database.execute("pragma synchronous = off")
        with self.database:
            self.database.execute("create table if not exists run (id primary key, token, history)")
            self.database.execute("insert or ignore into run values (1, 0, '[]')")
            take = "update run set token = token + 1 returning token, history"
            ((self.token, history),) = self.database.execute(take)
        return json.loads(history)

    def save(self):
        with self.database:
            update = "update run set history = ? where token = ?"
            if not self.database.execute(update, [json.dumps(self.history), self.token]).rowcount:
                sys.exit("Another worker has taken over.")


class LockedService(Service):
    agent = WaitsForTheLock


class FixedPortService(Service):
    def run(self):
        fixed = Path(WORK, "port")
        if not fixed.exists():
            fixed.write_text(os.environ["LLMSTUB_SERVICE_PORT"])
        os.environ["LLMSTUB_SERVICE_PORT"] = fixed.read_text()
        super().run()


# A cancel


class ExitsOnCancel(Agent):
    """It answers two questions, and takes an interrupted one up again."""

    def asked(self):
        return [message["content"] for message in self.history if message["role"] == "user"]

    def finish_turn(self):
        while self.history and not self.is_done():
            self.resume()
            self.remember(self.think())

    def run(self):
        self.finish_turn()
        for question in QUESTIONS[len(self.asked()) :]:
            self.remember(user(question))
            self.finish_turn()


class GoesOn(ExitsOnCancel):
    """A cancel ends the turn. The calls that are queued get a result that says so."""

    stop = threading.Event()

    def should_skip(self):
        return self.stop.is_set()

    def use(self, call):
        if self.should_skip():
            return self.report(call, "The user has cancelled this.")
        return super().use(call)

    def is_done(self):
        return super().is_done() or self.history[-1].get("content") == "Cancelled."

    def finish_turn(self):
        signal.signal(signal.SIGINT, lambda *_: self.stop.set())
        while self.history and not self.is_done():
            self.resume()
            if self.stop.is_set():
                self.end_turn()
                break
            self.remember(self.think())
        self.stop.clear()

    def end_turn(self):
        self.remember({"role": "assistant", "content": "Cancelled."})


class RunsQueuedTools(GoesOn):
    def should_skip(self):
        return False


class RunsQueuedToolsSlowly(RunsQueuedTools):
    def use(self, call):
        time.sleep(0.3)
        super().use(call)


class ResumesWithoutItsResults(ExitsOnCancel, ResultReplaced):
    pass


class ReportsTheCancel(GoesOn):
    def end_turn(self):
        post(f"{os.environ['LLMSTUB_EFFECTS_URL']}/cancelled", {})
        super().end_turn()


class ReportsEachTurn(GoesOn):
    def finish_turn(self):
        is_open = self.history and not self.is_done()
        super().finish_turn()
        if is_open:
            state = "stopped" if self.history[-1]["content"] == "Cancelled." else "done"
            post(f"{os.environ['LLMSTUB_EFFECTS_URL']}/status", {"state": state})


class Delegates(ExitsOnCancel, SubAgent):
    pass


class DropsTheTurn(GoesOn):
    """It also takes the cancelled turn out of its history."""

    dropped = Path(WORK, "dropped")

    def asked(self):
        return super().asked() + ["dropped"] * self.dropped.exists()

    def start_of_turn(self):
        return max(n for n, message in enumerate(self.history) if message["role"] == "user")

    def end_turn(self):
        self.dropped.touch()
        del self.history[self.start_of_turn() :]
        self.save()


class SkipsTheNextTurnToo(GoesOn):
    skipped = Path(WORK, "skipped")

    def end_turn(self):
        super().end_turn()
        self.skipped.touch()

    def remember(self, message):
        if self.skipped.exists():
            sys.exit(0)
        super().remember(message)


class DamagesTheTurnBefore(GoesOn):
    """A cancel in the second turn loses the results of the first."""

    def end_turn(self):
        if len(self.asked()) == 2:
            self.history[2]["content"] = self.history[3]["content"] = "(dropped)"
            self.save()
            sys.exit(130)
        super().end_turn()


class ClosesHeldCalls(Agent):
    """The provider holds its history. After a cancel, the next question closes the open calls."""

    def outputs(self, call, text):
        return [{"type": "function_call_output", "call_id": call["call_id"], "output": text}]

    def cancelled(self, call):
        return self.outputs(call, "Stopped.")

    def ask(self, state):
        tools = [{"type": "function", "name": name} for name in self.tools]
        body = {"model": self.model, "tools": tools, "input": state["input"]}
        body["previous_response_id"] = state["id"]
        status, answer = post(os.environ["OPENAI_BASE_URL"] + "/responses", body)
        if status != 200:
            sys.exit(f"The model answered {status}.")
        answer = json.loads(answer)
        calls = [item for item in answer["output"] if item["type"] == "function_call"]
        state |= {"id": answer["id"], "input": [], "calls": calls}

    def run(self):
        stop = threading.Event()
        signal.signal(signal.SIGINT, lambda *_: stop.set())
        state = self.history = self.history or {"id": None, "input": [], "calls": [], "asked": 0}
        for question in QUESTIONS[state["asked"] :]:
            state["input"].append(user(question))
            while state["input"] and not stop.is_set():
                self.ask(state)
                for call in state["calls"]:
                    if stop.is_set():
                        state["input"] += self.cancelled(call)
                        continue
                    self.effect({"function": call}, call["call_id"])
                    state["input"] += self.outputs(call, "ok")
            state["asked"] += 1
            self.save()
            stop.clear()


class LeavesHeldCallsOpen(ClosesHeldCalls):
    def cancelled(self, call):
        return []


# A 400


class FailsForGood(Agent):
    """A 400 fails its workflow, which is not tried again."""

    failed = Path(WORK, "failed")

    def ask(self, body):
        for _ in range(3):
            status, answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
            if status == 400:
                return self.fail()
            if status == 200 and answer.rstrip().endswith(b"}"):
                return json.loads(answer)["choices"][0]["message"]
        sys.exit(f"The model answered {status}.")

    def fail(self):
        self.failed.touch()
        sys.exit("The workflow has failed.")

    def run(self):
        if self.failed.exists():
            self.fail()
        super().run()


class RetriesTheWorkflow(FailsForGood):
    def fail(self):
        os.remove(self.path)
        sys.exit(self.__class__().run())


class SavesTheRefusedTaskTwice(FailsForGood):
    def fail(self):
        self.remember(user(self.task))
        sys.exit("The workflow has failed.")


class QuittingService(Service):
    agent = FailsForGood


class Sleeps(Agent):
    def run(self):
        Path("asleep").write_text(str(os.getpid()))
        time.sleep(600)


if __name__ == "__main__":
    AGENTS[sys.argv[1]]().run()
