"""`tickwell up` and the other services, as processes."""

import re
import subprocess
import sys
import zipfile
from contextlib import suppress

import psutil
import pytest

from harness import Cluster, eventually, free_port
from harness.process import ROOT

ANY_PORTS = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"


@pytest.fixture
def own(tmp_path, offline):
    """A cluster in the home that `offline` uses."""
    with Cluster(tmp_path) as cluster:
        yield cluster


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_from_the_wheel_with_no_etcd_through_kills_a_restore_and_a_graceful_stop(own, offline, tmp_path):
    tickwell = offline
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "where.py").write_text("import tickwell\nprint('from', tickwell.__file__, flush=True)\n")
    env = {
        "PYTHONPATH": str(tmp_path / "site"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PATH": str(tmp_path / "none"),
    }
    up = own.up("--demo", "--module", "where.py", env=env)
    assert f"from {tmp_path / 'site'}" in up.log()
    assert re.search(rf"http://{up.http}/link/\S+", up.log())
    assert (own.home / "token").stat().st_mode & 0o777 == 0o600

    def successes():
        return [run["id"] for run in tickwell.json("run", "list", "hello", "--state", "succeeded", "-n", 0)]

    tickwell("job", "create", "hello", "--every", "200ms", "--shell", "echo hi")
    first = eventually(successes)[-1]
    assert tickwell("run", "logs", first) == "hi\n"
    up.wait_for(r"demo/\S+ +succeeded")
    tickwell("backup", "saved")

    [agent] = psutil.Process(up.pid).children()
    agent.kill()
    up.wait_for("starting it again")
    before = set(successes())
    eventually(lambda: len(set(successes()) - before) > 1)

    family, before = psutil.Process(up.pid).children(recursive=True), set(successes())
    up.kill()
    eventually(lambda: all(map(gone, family)))
    assert "tickwell up" in tickwell.refuses(6, "status")
    up.command.remove("--demo")
    up.start()
    assert tickwell("run", "logs", first) == "hi\n"
    eventually(lambda: set(successes()) > before)
    assert tickwell.json("job", "run", "demo/lamp-on", "--wait")["state"] == "succeeded"

    tickwell("flow", "delete", "demo-backlog")
    tickwell("app", "delete", "demo", "--force")
    tickwell("job", "delete", "hello")
    tickwell("restore", "saved")  # whose token for the agent is one of an earlier start
    assert tickwell.json("job", "get", "hello")["every"] == "200ms"

    tickwell("job", "create", "last", "--shell", ": > started; /bin/sleep 0.5; echo done")
    last = tickwell.json("job", "run", "last")["id"]
    eventually((tmp_path / "started").exists)
    assert up.stop() == 0
    assert "starting it again" not in up.log()
    up.start()
    assert (tickwell.json("run", "get", last)["state"], tickwell("run", "logs", last)) == (
        "succeeded",
        "done\n",
    )


def test_logs_that_retention_has_dropped_are_not_taken_for_silence(own, offline):
    own.up("--retention", "1ms")
    offline("job", "create", "loud", "--shell", "echo hi; false")
    offline("job", "create", "quiet", "--shell", "true")
    loud, quiet = (offline.json("job", "run", job)["id"] for job in ("loud", "quiet"))
    eventually(lambda: "retention has dropped" in offline.attempt("run", "logs", loud).err, 60)
    assert offline.attempt("run", "logs", quiet).err == "The run has no output.\n"


def one_line(done):
    assert done.returncode, done
    assert (done.stdout, done.stderr.count("\n")) == ("", 1), done.stderr
    return done.stderr


def test_a_second_up_on_a_home(server, tickwell):
    assert f"pid {server.brokers[0].pid}" in tickwell.refuses(4, "up", *ANY_PORTS)


def test_a_taken_port(own, server):
    assert server.address in one_line(own.run("up", *ANY_PORTS, "--listen", server.address))


def test_a_module_that_fails_to_import(own, tmp_path):
    (tmp_path / "broken.py").write_text("\nimport no_such_module\n")
    line = one_line(own.run("up", *ANY_PORTS, "--module", "broken.py"))
    assert "broken.py" in line
    assert "no_such_module" in line


def test_an_unreachable_etcd(own):
    address = f"127.0.0.1:{free_port()}"
    assert address in one_line(own.run("scheduler", env={"TICKWELL_ETCD": f"http://{address}"}))


def test_up_on_etcd_with_tls(tmp_path, etcd, authority, offline):
    with Cluster(tmp_path, etcd, tls=authority) as cluster:
        cluster.up()
        assert offline.json("status")["store"] == "etcd"
        arguments = "token", "create", "first", "--role", "admin", *cluster.store_flags
        (tmp_path / "first").write_text(offline(*arguments))
        offline.refuses(4, *arguments)
        remote = "token", "whoami", "--broker", cluster.address, "--token-file", "first"
        assert "--tls-ca" in offline.refuses(6, *remote)
        assert offline.json(*remote, "--tls-ca", authority.ca)["name"] == "first"
