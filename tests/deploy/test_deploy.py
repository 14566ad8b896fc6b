"""What deploy/ says is what the code accepts and exports. scripts/check-deploy runs the validators."""

import re
import shlex
import urllib.request
from pathlib import Path

import click
import pytest
import yaml

from harness import eventually
from tickwell.cli.main import tickwell

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"


def assignments(lines):
    return dict(line.split("=", 1) for line in lines if line.startswith("TICKWELL_"))


def pods():
    for path in sorted(DEPLOY.glob("kubernetes/*.yaml")):
        for resource in yaml.safe_load_all(path.read_text()):
            if pod := resource.get("spec", {}).get("template"):
                yield path.name, pod["spec"]


def invocations():
    for name, service in yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"].items():
        if name == "tokens":
            for words in re.findall(r"tickwell (token .*) >", service["command"][0]):
                yield "compose tokens", words.split(), service["environment"]
        elif service.get("build", {}).get("target") == "tickwell":
            yield f"compose {name}", service["command"], service["environment"]

    (shared,) = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["configMapGenerator"]
    for name, pod in pods():
        for container in pod["containers"]:
            env = {each["name"]: each.get("value", "x") for each in container["env"]}
            yield (
                name,
                container["args"],
                env | assignments(shared["literals"] if "envFrom" in container else ()),
            )

    for unit in sorted(DEPLOY.glob("systemd/*.service")):
        text = unit.read_text()
        file = re.search(r"EnvironmentFile=/etc/tickwell/(\S+)", text)
        env = assignments((unit.parent / file[1]).read_text().splitlines()) if file else {}
        yield unit.name, shlex.split(re.search(r"ExecStart=\S+/tickwell (.*)", text)[1]), env

    yield "Dockerfile", yaml.safe_load(re.search(r"\nCMD (.*)", (DEPLOY / "Dockerfile").read_text())[1]), {}


def find(words):
    command, context = tickwell, click.Context(tickwell)
    while isinstance(command, click.Group):
        command, words = command.get_command(context, words[0]), words[1:]
    return command, words


def variables(words):
    command, _ = find(words)
    return {param.envvar for param in command.params}


@pytest.mark.parametrize(
    ("where", "words", "env"), list(invocations()), ids=lambda value: value if isinstance(value, str) else ""
)
def test_commands_and_variables_are_ones_that_the_cli_accepts(where, words, env, tmp_path, monkeypatch):
    (tmp_path / "file").touch()

    def here(value):
        return str(tmp_path / "file") if re.match(r"/(etc|run)/|\$\{CREDENTIALS", value) else value

    # Brokers and schedulers share one file of variables under systemd.
    readers = [["broker"], ["scheduler"]] if where.endswith(".service") and words[0] != "agent" else [words]
    for name, value in env.items():
        assert not name.startswith("TICKWELL_") or any(name in variables(each) for each in readers), name
        monkeypatch.setenv(name, here(value))
    command, arguments = find(words)
    command.make_context(command.name, [here(word) for word in arguments]).close()


def test_no_pod_is_given_service_link_variables():
    assert [pod["enableServiceLinks"] for _, pod in pods()] == [False] * 3


def test_the_manual_has_a_remedy_for_every_problem():
    sources = "".join(path.read_text() for path in (ROOT / "services").rglob("*.py"))
    reasons = set(re.findall(r'(?:Problem|problems\.add)\(\s*reason="(\w+)"', sources))
    manual = (ROOT / "docs/operations.md").read_text()
    assert "NO_SCHEDULER" in reasons
    assert {reason for reason in reasons if f"`{reason}`" not in manual} == set()


def test_alert_rules_and_the_manual_name_metrics_that_are_exported(cluster):
    metrics = ["--metrics", "127.0.0.1:0"]
    client = cluster.start(scheduler_flags=metrics, agent_flags=[*metrics, "--allow", "shell"]).client()
    # The broker's own port refuses the alert, which makes a failed send.
    client.channels.put("refusing", f"http://{cluster.brokers[0].http}/healthz")
    client.jobs.create("failing", every="500ms", shell="false", alerts={"notify": ["refusing"]})
    services = (cluster.schedulers["s1"], cluster.agents["s1"])
    addresses = [cluster.brokers[0].http, *(each.wait_for(r"/healthz on (\S+)")[1] for each in services)]
    addresses.append(cluster.etcd.members[0].address)
    rules = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"][0]["rules"]
    text = " ".join([*(rule["expr"] for rule in rules), (ROOT / "docs/operations.md").read_text()])
    named = set(re.findall(r"\b(?:tickwell|etcd)_[a-z_]+", text))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def all_exported():
        pages = "".join(direct.open(f"http://{address}/metrics").read().decode() for address in addresses)
        assert not named - set(re.findall(r"^(?:# TYPE )?(\w+)", pages, re.MULTILINE))
        return True

    eventually(all_exported)
