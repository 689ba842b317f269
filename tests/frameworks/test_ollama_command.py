"""Ollama's own command line. It is given the stub by `OLLAMA_HOST`."""

import os
import pty
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("ollama"), reason="ollama is not installed.")


def ollama(*words):
    done = subprocess.run(
        ["ollama", *words], input="", capture_output=True, encoding="utf-8", timeout=60
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_lists_shows_and_answers_a_prompt(llmstub):
    llmstub.load({"reasoning": "Hm.", "reply": "Sunny."}, strict=True, then="fail")
    assert "qa-stub" in ollama("list")
    assert "131072" in ollama("show", "qa-stub")
    assert ollama("run", "--hidethinking", "qa-stub", "Weather?").strip() == "Sunny."
    llmstub.check(all_played=True, fail_on_warning=True)


def test_it_chats_on_a_terminal(llmstub):
    llmstub.load("reply:Sunny.", "reply:Rain.", strict=True, then="fail")
    ours, its = pty.openpty()
    with subprocess.Popen(["ollama", "run", "qa-stub"], stdin=its, stdout=its, stderr=its) as chat:
        os.close(its)
        try:
            for line in (b"Today?\r", b"Tomorrow?\r", b"/bye\r"):
                shown = b""
                while b"Send a message" not in shown:
                    shown += os.read(ours, 4096)
                os.write(ours, line)
            assert chat.wait(60) == 0
        finally:
            chat.kill()
            os.close(ours)
    texts = [message.text for message in llmstub.requests[-1].messages]
    assert texts == ["Today?", "Sunny.", "Tomorrow?"]
    llmstub.check(all_played=True, fail_on_warning=True)
