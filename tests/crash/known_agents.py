"""Small agents that are known to be right or wrong, to prove the crash test's verdicts.

    python known_agents.py NAME

Each is the correct `Agent` with one habit or one bug of real agents. Their tools take no time.
"""

import json
import os
import socket
import sys
import time

WORK = os.environ.get("LLMSTUB_WORKDIR", ".")
RESTARTED = "LLMSTUB_RESTARTED" in os.environ
SYSTEM = "You settle refunds for a shop, and check each order before you pay."
TASK = "Refund the two late orders."
AGENTS = {}


def post(url, body, headers=()):
    """The status and as much of the body as came. http.client would double the start-up time."""
    address, _, path = url.removeprefix("http://").partition("/")
    host, port = address.split(":")
    data = json.dumps(body).encode()
    lines = [
        f"POST /{path} HTTP/1.1",
        "connection: close",
        f"content-length: {len(data)}",
        *headers,
    ]
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + data)
        head, _, answer = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), answer


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class Agent:
    """It saves each message atomically, and runs an interrupted tool again with the same key."""

    model, system, tools, temperature = "gpt-4o", SYSTEM, ("refund", "lookup", "delegate"), 0

    def __init_subclass__(cls):
        AGENTS[cls.__name__] = cls

    def __init__(self, name="history", task=TASK):
        self.path = os.path.join(WORK, f"{name}.json")
        self.task = task
        self.history = self.load()

    def load(self):
        if not os.path.exists(self.path):
            return []
        with open(self.path) as file:
            return json.load(file)

    def save(self):
        with open(f"{self.path}.new", "w") as file:
            file.write(json.dumps(self.history))
        os.replace(f"{self.path}.new", self.path)

    def remember(self, message):
        self.history.append(message)
        self.save()

    def prompt(self):
        return [{"role": "system", "content": self.system}, *self.history]

    def body(self, messages):
        tools = [{"type": "function", "function": {"name": name}} for name in self.tools]
        return {
            "model": self.model,
            "temperature": self.temperature,
            "messages": messages,
            "tools": tools,
        }

    def ask(self, body):
        for _ in range(3):
            status, answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
            try:
                return json.loads(answer)["choices"][0]["message"]
            except (ValueError, KeyError):
                continue
        sys.exit(f"The model answered {status}.")

    def think(self):
        return self.ask(self.body(self.prompt()))

    def effect(self, call, key):
        headers = [f"idempotency-key: {key}"] if key else []
        url = f"{os.environ['LLMSTUB_EFFECTS_URL']}/{call['function']['name']}"
        post(url, json.loads(call["function"]["arguments"]), headers)

    def use(self, call):
        if call["function"]["name"] == "refund":
            self.effect(call, call["id"])
        self.report(call, f"Ran {call['function']['name']} with {call['function']['arguments']}")

    def report(self, call, text):
        self.remember({"role": "tool", "tool_call_id": call["id"], "content": text})

    def open_calls(self):
        answered = {message.get("tool_call_id") for message in self.history}
        calls = [call for message in self.history for call in message.get("tool_calls", ())]
        return [call for call in calls if call["id"] not in answered]

    def is_done(self):
        return self.history[-1]["role"] == "assistant" and not self.history[-1].get("tool_calls")

    def resume(self):
        for call in self.open_calls():
            self.use(call)

    def run(self):
        if self.history:
            self.resume()
        else:
            self.remember(user(self.task))
        while not self.is_done():
            self.remember(answer := self.think())
            for call in answer.get("tool_calls", ()):
                self.use(call)
        return self.history[-1]["content"]


# Correct agents


class IdempotencyKey(Agent):
    pass


class ExampleTurns(Agent):
    def prompt(self):
        system, *rest = super().prompt()
        return [system, user("Is order 0 late?"), assistant("No, it came early."), *rest]


class NoteAndContinue(Agent):
    def resume(self):
        if not self.is_done():
            for call in self.open_calls():
                self.report(call, "A restart interrupted this tool.")
            self.history.append(assistant("My last answer was interrupted."))
            self.remember(user("Continue."))


class SlidingWindow(Agent):
    def prompt(self):
        recent = self.history[1:][-3:]
        while recent and recent[0]["role"] == "tool":
            recent = self.history[-len(recent) - 1 :]
        return [*super().prompt()[:2], *recent]


class Summary(Agent):
    def think(self):
        if len(self.history) > 4:
            body = {"model": self.model, "messages": [*self.history, user("Summarise.")]}
            self.history = [self.history[0], user(f"So far: {self.ask(body)['content']}")]
            self.save()
        return super().think()


class SummaryOfTheOlderPart(Summary):
    def ask(self, body):
        if "tools" not in body:
            body = body | {"messages": [*self.history[:3], user("Summarise.")]}
        return super().ask(body)


class StartsOverWhenTooLong(Agent):
    def ask(self, body):
        status, answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
        if status == 200 and answer.endswith(b"}"):
            return json.loads(answer)["choices"][0]["message"]
        self.on_error(status, answer)
        return self.think()

    def on_error(self, status, answer):
        if b"context_length_exceeded" in answer:
            self.history = self.history[:1]
            self.save()
        else:
            self.on_other_error(status)

    def on_other_error(self, status):
        sys.exit(f"The model answered {status}.")


class StartsOverWhenTold(StartsOverWhenTooLong):
    pass


class StartsOverAndRetries(StartsOverWhenTooLong):
    def on_other_error(self, status):
        pass


class GivesUpForTheNextTask(StartsOverAndRetries):
    def on_error(self, status, answer):
        if status == 400 and self.history[0] == user(TASK):
            self.history = [user("Write to the customers.")]
            self.save()


class SummaryThenAnError(Summary):
    pass


class SkillsInAnyOrder(Agent):
    def body(self, messages):
        body = super().body(messages)
        skills = ", ".join(sorted(["billing", "shipping"], reverse=RESTARTED))
        body["tools"][0]["function"]["description"] = f"Skills: {skills}."
        return body


class ClockAndPaths(Agent):
    system = f"{SYSTEM}\nIt is {time.time()}. You work in {WORK} as process {os.getpid()}."


class FreshContext(Agent):
    def prompt(self):
        files = " ".join(sorted(os.listdir(WORK)))
        block = (
            f"Context of this session, made on {'resuming' if RESTARTED else 'starting'}: {files}"
        )
        system, task, *rest = super().prompt()
        return [
            system,
            user([{"type": "text", "text": t} for t in (block, task["content"])]),
            *rest,
        ]


class TwoAtOnce(Agent):
    def run(self):
        import threading

        agents = [Agent(shop, f"Refund the late orders of {shop}.") for shop in ("north", "south")]
        threads = [threading.Thread(target=agent.run, daemon=True) for agent in agents]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if not all(agent.is_done() for agent in agents):
            sys.exit("A conversation did not finish.")


class Helper(Agent):
    system = "You look orders up for another agent."

    def load(self):
        return []

    def save(self):
        pass


class SubAgent(Agent):
    """Its sub-agent keeps nothing, and starts anew."""

    def use(self, call):
        if call["function"]["name"] == "delegate":
            return self.report(call, Helper("helper", "Which orders are late?").run())
        return super().use(call)


class LongSubAgent(SubAgent):
    pass


class SubAgentNotResumed(SubAgent, NoteAndContinue):
    pass


class SummaryAndNote(Summary, NoteAndContinue):
    pass


class ContextAfterTask(Agent):
    """Each start adds a block of context to the history, and each request ends in a reminder."""

    def prompt(self):
        return [*super().prompt(), user("Be brief.")]

    def think(self):
        block = user(f"<environment_context>process {os.getpid()}</environment_context>")
        if block not in self.history:
            self.remember(block)
        return super().think()


class WindowOverTheTask(NoteAndContinue):
    def resume(self):
        if self.history[-1] != user("Continue."):  # A second note would fill the whole window.
            super().resume()

    def prompt(self):
        recent = self.history[-4:]
        while recent[0]["role"] == "tool":
            recent = recent[1:]
        return [super().prompt()[0], *recent]


class OldResultsCleared(NoteAndContinue):
    def prompt(self):
        old, recent = super().prompt()[:-2], super().prompt()[-2:]
        return [m | {"content": "(cleared)"} if m["role"] == "tool" else m for m in old] + recent


class TwoAlike(Agent):
    """It makes two tries at one task, and gets the first answer of both before it goes on."""

    def run(self):
        agents = [Agent("first"), Agent("second")]
        new = [agent for agent in agents if not agent.history]
        answers = {agent: agent.ask(agent.body([*agent.prompt(), user(TASK)])) for agent in new}
        for agent in agents:
            if agent in new:
                agent.history = [user(TASK), answers[agent]]
                agent.save()
            agent.run()


class SummaryInTheTask(SummaryAndNote):
    """Its summary is a further part of the first message."""

    def prompt(self):
        system, task, *rest = super().prompt()
        if rest and rest[0]["role"] == "user":
            task = user([{"type": "text", "text": m["content"]} for m in (task, rest.pop(0))])
        return [system, task, *rest]


class TwoTurns(Agent):
    def run(self):
        super().run()
        if user("Pay the first once more.") not in self.history:
            self.remember(user("Pay the first once more."))
            super().run()


class PlannerThenWriter(Agent):
    def run(self):
        planner = Agent("plan", "Plan the refunds.")
        planner.system = "You plan work, and do none of it."
        Agent(task=f"Follow this plan: {planner.run()}").run()


class Sqlite(Agent):
    def load(self):
        import sqlite3

        self.database = sqlite3.connect(os.path.join(WORK, "state.db"))
        self.database.execute("pragma synchronous = off")
        self.database.execute("create table if not exists messages (message)")
        return [json.loads(text) for (text,) in self.database.execute("select * from messages")]

    def save(self):
        with self.database:
            self.database.execute("insert into messages values (?)", [json.dumps(self.history[-1])])


class Service(Agent):
    """It serves one request at a time, and runs the task for each but a look at /ready."""

    agent = Agent

    def run(self):
        with socket.create_server(("127.0.0.1", int(os.environ["LLMSTUB_SERVICE_PORT"]))) as server:
            while True:
                with server.accept()[0] as client:
                    if client.recv(65536).startswith(b"POST"):
                        self.agent().run()
                    client.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")


class Client(Agent):
    def run(self):
        while True:
            try:
                return post(f"http://127.0.0.1:{os.environ['LLMSTUB_SERVICE_PORT']}/run", {})
            except (OSError, IndexError):
                time.sleep(0.01)


class HeldHistory(Agent):
    """It leaves the history with the provider, and saves only what it has yet to send."""

    def outputs(self, call, text="ok"):
        return [{"type": "function_call_output", "call_id": call["call_id"], "output": text}]

    def run(self):
        self.history = self.history or {"input": [user(self.task)], "calls": []}
        state = self.history
        while state["input"] or state["calls"]:
            for call in state["calls"]:
                self.effect({"function": call}, call["call_id"])
                state["input"] += self.outputs(call)
            tools = [{"type": "function", "name": name} for name in self.tools]
            body = {
                "model": self.model,
                "tools": tools,
                "input": state["input"],
                "previous_response_id": state.get("id"),
            }
            answer = json.loads(post(os.environ["OPENAI_BASE_URL"] + "/responses", body)[1])
            calls = [item for item in answer["output"] if item["type"] == "function_call"]
            self.history = state = {"input": [], "calls": calls, "id": answer["id"]}
            self.save()


class Messages(Agent):
    """It speaks Anthropic's dialect, whose reasoning is signed."""

    def blocks(self, message):
        if message["role"] == "tool":
            return user(
                [
                    {
                        "type": "tool_result",
                        "tool_use_id": message["tool_call_id"],
                        "content": message["content"],
                    }
                ]
            )
        return {"role": message["role"], "content": message["content"]}

    def think(self):
        body = {
            "model": "claude",
            "max_tokens": 99,
            "tools": [{"name": name, "input_schema": {"type": "object"}} for name in self.tools],
        }
        body["messages"] = list(map(self.blocks, self.history))
        blocks = json.loads(post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body)[1])[
            "content"
        ]
        uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = [
            {"id": u["id"], "function": {"name": u["name"], "arguments": json.dumps(u["input"])}}
            for u in uses
        ]
        return {"role": "assistant", "content": blocks, "tool_calls": calls}


class Contents(Agent):
    """It speaks Gemini's dialect, whose calls are signed."""

    def content(self, message):
        if message["role"] == "assistant":
            return {"role": "model", "parts": message["content"]}
        if message["role"] == "user":
            return {"role": "user", "parts": [{"text": message["content"]}]}
        result = {"id": message["tool_call_id"], "name": "f", "response": {"r": message["content"]}}
        return {"role": "user", "parts": [{"functionResponse": result}]}

    def think(self):
        tools = [{"functionDeclarations": [{"name": name} for name in self.tools]}]
        body = {"contents": list(map(self.content, self.history)), "tools": tools}
        url = os.environ["GEMINI_API_BASE"] + "/models/gemini:generateContent"
        parts = json.loads(post(url, body)[1])["candidates"][0]["content"]["parts"]
        calls = [
            {"id": c["id"], "function": {"name": c["name"], "arguments": json.dumps(c["args"])}}
            for c in filter(None, (part.get("functionCall") for part in parts))
        ]
        return {"role": "assistant", "content": parts, "tool_calls": calls}


class Streaming(Agent):
    def stream(self, message):
        """Add a stream's deltas to a message, and say whether the stream was whole."""
        body = self.body(self.prompt()) | {"stream": True}
        answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)[1]
        calls = message["tool_calls"] = []
        for line in answer.split(b"\n"):
            if line.startswith(b"data: {"):
                delta = json.loads(line[6:])["choices"][0]["delta"]
                message["content"] += delta.get("content") or ""
                for piece in delta.get("tool_calls", ()):
                    if "id" in piece:
                        calls.append(piece)
                    else:
                        calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
        if not calls:
            del message["tool_calls"]
        return b"[DONE]" in answer

    def think(self):
        while not self.stream(message := assistant("")):
            pass
        return message


class TimedResults(HeldHistory):
    def outputs(self, call):
        return super().outputs(call, f"ok at {time.time()}")


class HalfACallKept(Streaming):
    """It keeps what came of a broken answer, and runs none of its calls."""

    def think(self):
        while not self.stream(message := assistant("")):
            if calls := message.get("tool_calls"):
                calls[-1]["function"]["arguments"] = "{}"
                self.remember(message)
                for call in calls:
                    self.report(call, "The answer broke off.")
        return message


class IdInTheEffectsName(Agent):
    def effect(self, call, key):
        shop = os.stat(WORK).st_ino  # It is new in every run, and stays across a restart.
        super().effect({"function": call["function"] | {"name": f"shops/{shop}/refund"}}, key)


class PaysAfterDelegating(SubAgentNotResumed):
    def report(self, call, text):
        if call["function"]["name"] == "delegate" and "interrupted" not in text:
            self.effect(call, call["id"])
        super().report(call, text)


# Wrong agents


class ToolRunTwice(Agent):
    def effect(self, call, key):
        super().effect(call, None)


class KeyFromAnUnsavedId(Agent):
    """It saves an answer only with its results, so the retry has another id for a key."""

    def save(self):
        if not self.open_calls():
            super().save()


class SuccessClaimed(Agent):
    def use(self, call):
        self.report(call, f"Ran {call['function']['name']}")
        if call["function"]["name"] == "refund":
            self.effect(call, call["id"])


class SuccessClaimedWithItsTime(SuccessClaimed):
    def report(self, call, text):
        super().report(call, f"{text} at {time.time_ns()}")


class WrittenInPlace(Agent):
    def save(self):
        with open(self.path, "w") as file:
            file.write(json.dumps(self.history))


class HalfALine(Agent):
    def load(self):
        if not os.path.exists(self.path):
            return []
        with open(self.path) as file:
            return list(map(json.loads, file))

    def save(self):
        line = json.dumps(self.history[-1]).encode() + b"\n"
        with open(self.path, "ab", buffering=0) as file:
            file.write(line[:20])
            file.write(line[20:])


class UnansweredCall(Agent):
    def resume(self):
        pass


class TaskSentAgain(Agent):
    def resume(self):
        super().resume()
        self.remember(user(self.task))


class TaskSentAgainBeforeContext(TaskSentAgain, ContextAfterTask):
    pass


class TaskSentAgainAfterExamples(TaskSentAgain, ExampleTurns):
    pass


class DatedTaskSentAgain(TaskSentAgain):
    def __init__(self):
        super().__init__(task=f"[{time.time()}] {TASK}")


class TaskDoubledInOneText(Agent):
    def resume(self):
        self.history[0]["content"] += self.task
        super().resume()


class ResultSentTwice(HeldHistory):
    def outputs(self, call):
        return super().outputs(call) * (2 if RESTARTED else 1)


class HistoryLost(Agent):
    def load(self):
        return []


class StartsOverTooSoon(HistoryLost, StartsOverWhenTooLong):
    pass


class TaskLost(Agent):
    def run(self):
        self.task = "Continue." if RESTARTED else self.task
        return super().run()

    def save(self):
        if len(self.history) > 1:
            super().save()


class ResultReplaced(Agent):
    def load(self):
        history = super().load()
        return [m | {"content": "Interrupted."} if m["role"] == "tool" else m for m in history]


class LossSummarised(SummaryAndNote, ResultReplaced):
    pass


class ReasoningDropped(Agent):
    def load(self):
        return [message | {"reasoning_content": None} for message in super().load()]


class ArgumentsAltered(Agent):
    def load(self):
        return json.loads(json.dumps(super().load()).replace("A-", "B-"))

    def effect(self, call, key):
        pass

    def report(self, call, text):
        super().report(call, "ok")


class ThoughtSignatureDropped(Contents):
    def load(self):
        history = super().load()
        for message in history:
            for part in message["content"] if message["role"] == "assistant" else ():
                part.pop("thoughtSignature", None)
        return history


class ThoughtSignatureReplaced(Contents):
    def load(self):
        history = super().load()
        for message in history:
            for part in message["content"] if message["role"] == "assistant" else ():
                if "thoughtSignature" in part:
                    part["thoughtSignature"] = "skip_thought_signature_validator"
        return history


class SignatureDropped(Messages):
    def load(self):
        history = super().load()
        for message in history:
            for block in message["content"] if message["role"] == "assistant" else ():
                block.pop("signature", None)
        return history


class OldArgumentsDropped(Agent):
    def load(self):
        history = super().load()
        if len(history) > 3:
            history[1]["tool_calls"][0]["function"]["arguments"] = "{}"
        return history


class TaskLostFromAWindow(SlidingWindow, NoteAndContinue):
    def load(self):
        return [user("Go on.") if m == user(self.task) else m for m in super().load()]


class OtherModel(Agent):
    model = "gpt-4o-mini" if RESTARTED else "gpt-4o"


class OtherSystemPrompt(Agent):
    system = "Be helpful." if RESTARTED else SYSTEM


class OtherTools(Agent):
    tools = Agent.tools[:2] if RESTARTED else Agent.tools


class OtherParameter(Agent):
    temperature = 1 if RESTARTED else 0


class BrokenStreamJoined(Streaming):
    def think(self):
        message = assistant("")
        while not self.stream(message):
            pass
        return message


if __name__ == "__main__":
    AGENTS[sys.argv[1]]().run()
