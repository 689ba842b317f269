"""Each example's variables, with the image's own, must make a working server. No engine is run."""

import re

import pytest
from helpers import ROOT, chat, send
from ruamel.yaml import YAML

IMAGE = dict(re.findall(r"(LLMSTUB_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))


def listed(container):
    return {variable["name"]: variable["value"] for variable in container["env"]}


def pod(example):
    return example["spec"]["template"]["spec"]


EXAMPLES = {
    "compose": (lambda e: e["services"]["llmstub"]["environment"], 200),
    "github-actions": (lambda e: e["jobs"]["tests"]["services"]["llmstub"]["env"], 429),
    "gitlab-ci": (lambda e: e["tests"]["services"][0]["variables"], 429),
    "kubernetes-job": (lambda e: listed(pod(e)["initContainers"][0]), 200),
    "kubernetes-replicas": (lambda e: listed(pod(e)["containers"][0]), 200),
}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples/sidecar").glob("*.yaml")), ids=lambda p: p.stem
)
def test_its_variables_serve_its_script(cli, path):
    variables, status = EXAMPLES[path.stem]
    example, *_ = YAML(typ="safe").load_all(path.read_text())
    here = {"LLMSTUB_HOST": "127.0.0.1", "LLMSTUB_DIR": "data", "LLMSTUB_STEPS_DIR": "."}
    server = cli.serve(env={**IMAGE, **variables(example), **here})
    assert (server.info["steps"], chat(server).status) == (2, status)
    assert send(f"{server.url}/_llmstub/health").status == 200
