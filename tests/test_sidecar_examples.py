"""Each example's commands, against a server that has its variables and the image's own.

No engine is run. A network namespace stands in for it, with one address that is not the loopback's.
"""

import re
import shlex
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
from helpers import COMMAND, PATIENCE, ROOT
from ruamel.yaml import YAML

pytestmark = pytest.mark.slow

FOLDER = ROOT / "examples/sidecar"
IMAGE = dict(re.findall(r"(LLMSTUB_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
ADDRESS = "192.0.2.1"
# `ip address add`, which needs no iproute2: SIOCSIFADDR.
ADD_ADDRESS = f"""
import fcntl, socket, struct
request = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("{ADDRESS}"))
fcntl.ioctl(socket.socket(), 0x8916, request)
"""
SECRET = r"\$STUB_TOKEN|\$\{STUB_TOKEN:-\w+\}|\$\{\{ secrets.STUB_TOKEN \}\}"


class Example(NamedTuple):
    server: dict[str, str]
    client: dict[str, str]
    test: str
    on_failure: str = ""
    shares_loopback: bool = False


def read(name):
    text = re.sub(SECRET, "sesame", (FOLDER / f"{name}.yaml").read_text())
    return next(iter(YAML(typ="safe").load_all(text)))


def listed(container):
    return {variable["name"]: variable["value"] for variable in container["env"]}


def pod(name):
    return read(name)["spec"]["template"]["spec"]


def compose():
    server, tests = map(read("compose")["services"].get, ("llmstub", "tests"))
    assert tests["volumes"] == [f".:{tests['working_dir']}:ro"]
    command = f"cd examples/sidecar && {shlex.join(tests['command'])}"
    return Example(server["environment"], tests["environment"], command)


def github_actions():
    job = read("github-actions")["jobs"]["tests"]
    _, test, on_failure = job["steps"]
    return Example(job["services"]["llmstub"]["env"], job["env"], test["run"], on_failure["run"])


def gitlab_ci():
    job = read("gitlab-ci")["tests"]
    # GitLab gives a job's variables to its services too.
    server = {**job["variables"], **job["services"][0]["variables"]}
    return Example(server, job["variables"], " && ".join(job["script"]))


def kubernetes_job():
    (server,), (tests,) = map(pod("kubernetes-job").get, ("initContainers", "containers"))
    command = shlex.join(tests["command"])
    return Example(listed(server), listed(tests), command, shares_loopback=True)


WITH_TESTS = (compose, github_actions, gitlab_ci, kubernetes_job)


def with_variables(variables, *command):
    return shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *command])


@pytest.fixture
def run(tmp_path):
    """Runs a shell command beside the example's server, which keeps its logs between runs."""
    isolated = [ROOT / "scripts/isolated", "sh", "-ec"]
    if not (shutil.which("node") and shutil.which("curl")):
        pytest.skip("This needs node and curl.")
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("This needs a network namespace.")

    def run(example, command):
        server = {**IMAGE, **example.server, "LLMSTUB_DIR": tmp_path, "LLMSTUB_STEPS_DIR": tmp_path}
        client = dict(example.client)
        if not example.shares_loopback:
            client["LLMSTUB_URL"] = re.sub(r"//[^:]+", f"//{ADDRESS}", client["LLMSTUB_URL"])
        stop = with_variables(server, "env", "-u", "LLMSTUB_URL", *COMMAND, "stop", "--all")
        lines = [
            shlex.join([sys.executable, "-c", ADD_ADDRESS]),
            with_variables(server, *COMMAND, "serve", "--detach", "--port=8911") + " >&2",
            f"trap {shlex.quote(stop + ' >&2')} EXIT",
            with_variables(client, "sh", "-c", command),
        ]
        return subprocess.run(
            [*isolated, "\n".join(lines)],
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


def test_every_example_is_tested():
    names = {path.stem.replace("-", "_") for path in FOLDER.glob("*.yaml")}
    assert names == {"kubernetes_replicas", *(make.__name__ for make in WITH_TESTS)}


@pytest.mark.parametrize("make", WITH_TESTS)
def test_both_sides_have_one_token_unless_they_share_a_loopback(make):
    example = make()
    token = None if example.shares_loopback else "sesame"
    assert example.server.get("LLMSTUB_TOKEN") == example.client.get("LLMSTUB_TOKEN") == token


@pytest.mark.parametrize("make", WITH_TESTS)
def test_its_test_passes_on_its_script(run, make):
    done = run(make(), make().test)
    assert done.returncode == 0, done


def test_compose_passes_again_on_its_kept_volume(run):
    assert [run(compose(), compose().test).returncode for _ in range(2)] == [0, 0]


def test_the_failure_step_shows_the_calls_of_the_test_that_failed(run):
    example = github_actions()
    example.server["LLMSTUB_STEP"] = "reply:Another answer."
    done = run(example, f"! {example.test} >&2 && {example.on_failure}")
    assert (done.returncode, "Does it work?" in done.stdout) == (0, True), done


def test_a_replica_answers_another_pod_but_keeps_its_log_from_it(run):
    server = listed(pod("kubernetes-replicas")["containers"][0])
    command = """
    curl -s "$LLMSTUB_URL/v1/responses" -d '{"model": "m", "input": "Build it."}'
    ! curl -sf "$LLMSTUB_URL/_llmstub/stubs/default/requests"
    """
    done = run(Example(server, {"LLMSTUB_URL": "http://llmstub:8911"}, command), command)
    assert (done.returncode, '"terminal"' in done.stdout) == (0, True), done
