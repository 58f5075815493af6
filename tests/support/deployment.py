"""What is in deploy/, and the programs that read it."""

import re
import subprocess

import yaml

from gateway.dev.programs import installed
from loadtests.harness.stack import ROOT

DEPLOY = ROOT / "deploy"
RULES = DEPLOY / "prometheus/rules.yaml"


def read_yaml(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))


def run_tool(name, *arguments):
    """What `kustomize` or `docker-compose` prints. Neither needs a cluster or an engine for this."""
    tools = installed("kustomize and Compose", "kustomize-5-compose-5", ("kustomize 5.*", "docker-compose 5.*"))
    done = subprocess.run([tools / "bin" / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def metrics_named():
    """Every metric that a rule, an autoscaler or the runbook relies on."""
    files = [RULES, ROOT / "docs/operators/runbook.md", *DEPLOY.glob("kubernetes/**/*.yaml")]
    return {name for file in files for name in re.findall(r"\btillgate_\w+", file.read_text())}
