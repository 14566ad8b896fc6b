import json
import os
import re
import signal
import subprocess

from harness import eventually
from harness.cluster import TICKWELL


def test_a_job_from_creation_to_deletion(tickwell, app):
    job = f"{app}/lamp"
    created = tickwell(
        "job", "create", job, "--cron", "30 18 29 2 *", "--timezone", "Asia/Tokyo", "--shell", "echo hi"
    )
    assert created.count("18:30:00 JST") == 5
    assert "exists" in tickwell.refuses(4, "job", "create", job, "--shell", "true")
    assert re.search(
        rf"{job} +30 18 29 2 \* Asia/Tokyo +in .* shell echo hi", tickwell("job", "list", "--app", app)
    )

    assert "no run yet" in tickwell.refuses(3, "run", "logs", job)
    run = tickwell.json("job", "run", "lamp", "--app", app, "--wait")
    assert (run["job"], run["state"], run["attempt"], run["server"]) == (job, "succeeded", 1, "s1")
    assert tickwell("run", "logs", run["id"]) == tickwell("run", "logs", job) == "hi\n"
    assert [chunk["text"] for chunk in tickwell.json("run", "logs", run["id"])] == ["hi\n"]
    assert run["id"] in tickwell("run", "list", job, "--since", "1h", "--state", "succeeded,failed")
    assert tickwell.json("job", "stats", job)["total"] == {"triggers": 1, "successes": 1, "failures": 0}
    assert "shell 1/1" in tickwell("job", "stats", job)

    assert tickwell.json("job", "pause", job)["paused"] is True
    assert json.loads(tickwell("-o", "json", "job", "resume", job))["paused"] is False
    assert tickwell.json("app", "get", app)["job_count"] == 1
    tickwell("job", "delete", "--app", app, "lamp")
    assert job in tickwell.refuses(3, "job", "get", job)
    assert tickwell.json("job", "list", "--app", app) == []


def test_a_job_whose_name_looks_like_a_run_s_id_stands_for_its_latest_run(tickwell):
    assert "run db-1" in tickwell.refuses(3, "run", "logs", "db-1")
    tickwell("job", "create", "db-1", "--shell", "echo hi")
    tickwell("job", "run", "db-1", "--wait")
    assert tickwell("run", "logs", "db-1") == "hi\n"
    tickwell("job", "delete", "db-1")


def test_flags_become_fields_and_an_update_keeps_the_rest(tickwell, app):
    job = tickwell.json(
        *("job", "create", "x", "--app", app, "--http", "http://127.0.0.1:9/a", "--http-header", "A=b=c"),
        *("--params", '{"n": 7}', "--tag", "id=007", "--shards", "1,2", "--server", "a,b", "--server", "c"),
        *("--catch-up-older", "skip", "--timeout", "90", "--paused", "--priority", "-1"),
    )
    assert (job["params"], job["tags"], job["shards"]) == ({"n": 7}, {"id": "007"}, [1, 2])
    assert (job["servers"], job["timeout"], job["priority"]) == (["a", "b", "c"], "1m30s", -1)
    job = tickwell.json("job", "update", f"{app}/x", "--http-method", "PUT", "--clear", "timeout")
    assert job["http"] == {
        "url": "http://127.0.0.1:9/a",
        "method": "PUT",
        "headers": {"A": "b=c"},
        "body": "",
    }
    assert (job["timeout"], job["paused"], job["catch_up"]["older"]) == (None, True, "skip")


def test_tags_and_labels_take_commas_and_a_variable_keeps_them(tickwell, app):
    pairs = "a=1,2, b=3"
    job = tickwell.json(
        "job", "create", f"{app}/x", "--shell", "true", "--tags", pairs, "--labels", pairs, "--env", pairs
    )
    assert job["tags"] == job["labels"] == {"a": "1,2", "b": "3"}
    assert job["env"] == {"a": "1,2, b=3"}
    assert len(tickwell.json("job", "list", "--app", app, "--tag", "b=3,a=1,2")) == 1


def test_a_handler_that_no_agent_has_is_pointed_out_on_saving(tickwell, app):
    done = tickwell.attempt("job", "create", f"{app}/x", "--handler", "ecko")
    assert (done.code, done.err) == (0, "note: no agent has handler ecko yet; did you mean 'echo'?\n")
    assert tickwell.attempt("job", "update", f"{app}/x", "--handler", "echo").err == ""


def test_a_bad_job_names_field_and_value_and_writes_nothing(tickwell, app):
    for field, value in [
        ("cron", "0 0 30 2 *"),
        ("every", "50ms"),
        ("timezone", "Mars/Base"),
        ("overlap", "no"),
    ]:
        line = tickwell.refuses(2, "job", "create", f"{app}/x", "--shell", "true", f"--{field}", value)
        assert field in line
        assert value in line
    assert "a b" in tickwell.refuses(2, "job", "create", f"{app}/a b", "--shell", "true")
    tickwell.refuses(3, "app", "get", app)


def test_waiting_exits_as_the_run_did(tickwell, app):
    tickwell("job", "create", f"{app}/bad", "--handler", "fail")
    done = tickwell.attempt("job", "run", f"{app}/bad", "--wait", "-o", "json")
    assert (done.code, json.loads(done.out)["state"]) == (1, "failed")

    tickwell("job", "create", f"{app}/slow", "--handler", "linger")
    assert tickwell.attempt("job", "run", f"{app}/slow", "--wait", "--timeout", "50ms").code == 7
    [run] = tickwell.json("run", "list", f"{app}/slow")
    tickwell("run", "cancel", run["id"])

    tickwell("job", "create", f"{app}/noisy", "--shell", "seq 101 130; exit 3")
    done = tickwell.attempt("job", "run", f"{app}/noisy", "--wait")
    assert (done.code, done.err.count("\n")) == (1, 1)
    assert done.out.endswith("):\n" + "".join(f"{n}\n" for n in range(111, 131)))

    grid = "--handler", "split", "--distribution", "grid", "--reduce", "total", "--params", '{"count": 10}'
    tickwell("job", "create", f"{app}/grid", *grid)
    shown = tickwell("job", "run", f"{app}/grid", "--wait")
    assert re.search(r"result +285\n", shown)
    assert re.search(r"square +10 +10 +0\n", shown)


def test_users_text_stays_text(tickwell, app):
    text = "[bold]x[/bold] \x1b[2J \x9b31m \u202e\nsecond"
    params = json.dumps({"text": text})
    shown = ""
    for name in ("fail", "echo"):
        job = f"{app}/{name}"
        tickwell("job", "create", job, "--handler", name, "--description", text, "--params", params)
        shown += "".join(tickwell.attempt("job", "run", job, "--wait")[1:])
        shown += tickwell("job", "get", job) + tickwell("job", "get", job, "-o", "json")
        assert tickwell("run", "list", job).count("\n") == 2
    shown += tickwell("export", "--app", app)
    assert "[bold]x[/bold] \\x1b[2J" in shown
    assert shown.replace("\n", "").isprintable()
    assert tickwell.json("job", "get", job)["description"] == text


def test_servers_tokens_and_status(tickwell, server, app, tmp_path):
    assert [(each["name"], each["role"]) for each in tickwell.json("server", "list")] == [("s1", "scheduler")]
    assert "linger" in tickwell("server", "get", "s1")
    assert re.search(r"scheduler +s1\n", tickwell("status"))
    assert tickwell("token", "show") == f"{server.token}\n"

    (tmp_path / "token").write_text(tickwell("token", "create", app, "--role", "viewer", "--app", app))
    assert tickwell("token", "whoami", "--token-file", "token") == f"{app}: viewer of {app}\n"
    tickwell.refuses(5, "--token-file", "token", "app", "update", app, "--timezone", "UTC")
    assert app in tickwell("token", "list")
    tickwell("token", "revoke", app)
    tickwell.refuses(5, "status", "--token-file", "token")
    eventually(lambda: "RevokeToken" in tickwell("audit"))


def test_a_closed_pipe_and_ctrl_c_end_quietly(tickwell, server, app):
    def start(stdout, *arguments):
        return subprocess.Popen(
            [*TICKWELL, *arguments], env=server.env, stdout=stdout, stderr=subprocess.PIPE
        )

    # A shell that runs the tests in the background ignores SIGINT, which a child would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reader, unread = os.pipe()
    os.close(reader)

    tickwell("job", "create", f"{app}/slow", "--handler", "linger")
    run = tickwell.json("job", "run", f"{app}/slow")["id"]
    with (
        start(unread, "job", "list") as listing,
        start(subprocess.PIPE, "run", "logs", run, "-f") as following,
    ):
        os.close(unread)
        assert b"lingering" in following.stdout.readline()
        following.send_signal(signal.SIGINT)
        assert [(each.stderr.read(), each.wait()) for each in (listing, following)] == [
            (b"", 141),
            (b"", 130),
        ]
    tickwell("run", "cancel", run)
