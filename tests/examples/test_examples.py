"""The examples in Python, Go and TypeScript and the grpcurl page, run as their pages say."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import eventually, program

ROOT = Path(__file__).parents[2]
README = "examples/README.md"
DEBIANS_GO_LIBRARIES = Path("/usr/share/gocode")
# On a new machine, these compile or download all of gRPC.
builds = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def client(server):
    return server.client()


def folders_of(*programs):
    return [Path(program(name)).parent for name in programs]


def test_iot_switches(shell):
    printed = shell(README, "IoT switches")
    assert "1200 jobs in 2 sub-apps\n{'device': 0, 'state': 'on'}" in printed
    assert "lamp-300-off" in printed


def test_a_slow_alert_rule_blocks_no_other(shell, client):
    assert "yearly-trend: Every second" in shell(README, "Alert rules")

    def states(rule):
        return [run.state for run in client.runs.list(f"rules/{rule}")]

    eventually(lambda: states("api-errors").count("succeeded") >= 2 and "skipped" in states("yearly-trend"))
    [slow] = eventually(lambda: client.runs.list("rules/yearly-trend", state="running").all())
    eventually(lambda: client.jobs.stats("rules/api-errors").recent[0].scheduled_at > slow.scheduled_at)
    client.apps.delete("rules", force=True)
    client.runs.cancel(slow.id)


def test_a_platform_creates_jobs_for_its_teams(shell, client):
    saved, impossible, foreign, result = shell(README, "A platform that creates jobs").splitlines()
    assert saved == "saved, At 08:00 on Monday (UTC)"
    assert impossible.startswith("refused") and "cron" in impossible
    assert foreign.startswith("refused") and "limited to sales" in foreign
    assert result == "sent pipeline for sales"
    assert [job.name for job in client.jobs.list(app="sales")] == ["pipeline"]


def test_the_sync_follows_its_source_and_alerts_while_it_cannot(server, shell, client, webhook):
    manifest, source = server.folder / "sqlite_sync.yaml", server.folder / "source.db"
    manifest.write_text(manifest.read_text().replace(":9000/", f":{urlsplit(webhook.url).port}/"))
    shell(README, "A continuous sync")

    def kinds():
        return [alert["kind"] for alert in webhook.taken]

    def rows(name):
        with closing(sqlite3.connect(server.folder / name, timeout=30)) as db:
            return db.execute("SELECT * FROM orders ORDER BY id").fetchall()

    def in_step():
        return rows("replica.db") == rows("source.db")

    eventually(in_step, ignore=sqlite3.OperationalError)
    assert len(rows("replica.db")) == 2000
    eventually(lambda: client.jobs.stats("shop/sync-orders").recent)
    first = client.runs.get(client.runs.list("shop/sync-orders").all()[-1].id)
    assert {level.name: level.succeeded for level in first.levels}["copy_page"] == 4

    away = source.rename(source.with_suffix(".away"))
    eventually(lambda: kinds() == ["failure"])
    with closing(sqlite3.connect(away)) as db, db:
        db.execute("UPDATE orders SET total = -1, version = 2001 WHERE id = 7")
    away.rename(source)
    eventually(in_step)
    eventually(lambda: kinds() == ["failure", "recovery"])
    client.jobs.delete("shop/sync-orders")


@builds
def test_the_go_client(server, tmp_path):
    folder = server.folder / "go"
    path = ":".join(map(str, [*folders_of("go", "protoc-gen-go", "protoc-gen-go-grpc"), server.env["PATH"]]))
    env = server.env | {"PATH": path, "TICKWELL_BROKER": server.address, "TICKWELL_TOKEN": server.token}
    subprocess.run([ROOT / "scripts/stubs", "go", folder / "tickwellv1"], env=env, check=True)
    if (DEBIANS_GO_LIBRARIES / "src/google.golang.org/grpc").is_dir():
        (tmp_path / "src/example.com").mkdir(parents=True)
        folder = folder.rename(tmp_path / "src/example.com/hello")
        env |= {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{DEBIANS_GO_LIBRARIES}", "CGO_ENABLED": "0"}
    else:
        subprocess.run(["go", "mod", "tidy"], cwd=folder, env=env, check=True)
    # Unoptimised, it builds sooner. Without its path, a second run finds it in Go's cache.
    run = ["go", "run", "-trimpath", "-gcflags=all=-N -l -dwarf=false", "."]
    saved, result = subprocess.check_output(run, cwd=folder, env=env, text=True).splitlines()
    assert saved == "saved examples/greet-go: At 09:00 every day (UTC)"
    assert json.loads(result.removeprefix("result:")) == {"greeting": "Hello, Go!"}


@builds
def test_the_typescript_client(server, shell):
    checkout = server.folder.parents[1]
    (checkout / "scripts").mkdir()
    for name in ("scripts/stubs", "protos", ".venv"):
        (checkout / name).symlink_to(ROOT / name)
    server.env |= {
        "npm_config_prefer_offline": "true",
        "npm_config_audit": "false",
        "npm_config_update_notifier": "false",
    }
    printed = shell("other-languages.md", "TypeScript", path=folders_of("node", "npm"), cwd=checkout)
    assert "saved examples/greet-typescript: At 09:00 every day (UTC)" in printed
    assert json.loads(printed.rpartition("result:")[2]) == {"greeting": "Hello, TypeScript!"}


def test_the_grpcurl_page(shell, client):
    printed = shell("grpcurl.md", path=folders_of("grpcurl"))
    for expected in (
        "tickwell.v1.RunService",
        '"status": "SERVING"',
        '"retries": 2',
        '"paused": true',
        "Hello, operator!",
        '"data": ',
        '"successes": "1"',
        '"drained": true',
        "exit 67",
    ):
        assert expected in printed
    assert not client.jobs.list(app="ops").all()
    assert not client.servers.get("s1").drained
