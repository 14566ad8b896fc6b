"""Shell, script and HTTP jobs, through a real cluster."""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from harness import eventually, free_port
from tickwell.model import limits


def gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_command_gets_its_facts_as_variables_and_none_of_the_agents(site, tmp_path):
    run = site.run(
        shell="pwd; env", cwd=str(tmp_path), env={"OWN": "$(x)"}, params={"a": "`b`"}, shards=["eu"]
    )
    folder, *lines = site.log(run).splitlines()
    seen = dict(line.split("=", 1) for line in lines if line.startswith(("TICKWELL_", "OWN=")))
    assert (folder, seen.pop("OWN"), json.loads(seen.pop("TICKWELL_PARAMS"))) == (
        str(tmp_path),
        "$(x)",
        {"a": "`b`"},
    )
    assert (seen["TICKWELL_RUN_ID"], seen["TICKWELL_ITEM"], seen["TICKWELL_ITEM_JSON"]) == (
        run.id,
        "eu",
        '"eu"',
    )
    assert not {"TICKWELL_TOKEN", "TICKWELL_BROKER", "TICKWELL_HOME"} & set(seen)


@pytest.mark.parametrize(
    ("job", "reason", "error"),
    [
        ({"shell": "cat; echo oops >&2; exit 3"}, "exit code 3", "exit code 3: oops"),
        ({"shell": "kill -9 $$"}, "killed by SIGKILL", "killed by SIGKILL"),
        ({"shell": "true", "cwd": "/no/such"}, "cannot enter the job's cwd", "/no/such"),
        ({"script": {"interpreter": "no-such", "source": "x"}}, "exit code 127", "not found"),
        ({"shell": "true", "env": {"A": "${secret:absent}"}}, "cannot read secret absent", "default/absent"),
    ],
)
def test_a_failed_command_says_why(site, job, reason, error):
    run = site.run(**job)
    assert run.state == "failed" and reason in run.reason and error in run.error


def test_the_attempts_of_a_run_s_only_task_count_one_by_one(site):
    run = site.run(shell="echo $TICKWELL_ATTEMPT; exit 1", task_retries=2, retry_delay="10ms")
    assert (run.attempt, site.log(run)) == (3, "1\n2\n3\n")


def test_a_script_runs_under_its_interpreter(site):
    run = site.run(script={"interpreter": f"{sys.executable} -S", "source": "print('é' * 2)"})
    assert site.log(run) == "éé\n"


def test_a_script_imports_from_no_shared_folder(site):
    source = "import os, sys; print(oct(os.stat(sys.path[0]).st_mode)[-3:], sys.path[0])"
    run = site.run(script={"interpreter": f"{sys.executable} -S", "source": source})
    mode, folder = site.log(run).split()
    assert mode == "700" and not os.path.exists(folder)


def test_output_that_ends_like_the_start_of_a_secret_is_kept(site):
    env = {"KEY": "${secret:key}"}
    assert site.log(site.run(shell="printf open", env=env)) == "open"
    assert site.run(shell="printf 'cannot open'; exit 1", env=env).error == "exit code 1: cannot open"


def test_output_is_drained_and_kept_in_part(site):
    log = site.log(site.run(shell=r"printf 'start\377'; head -c 5000000 /dev/zero; echo end"))
    assert log.startswith("start\ufffd") and log.endswith("end\n") and "bytes of output dropped" in log
    assert len(log) < limits.TASK_LOG_BYTES + limits.TASK_LOG_TAIL_BYTES + 100


@pytest.mark.parametrize("command", ["sleep 60 &", "exec >&- 2>&-; sleep 0.2"])
def test_exit_and_the_end_of_output_are_separate_things(site, command):
    assert site.run(shell=command).state == "succeeded"


def test_a_command_times_out(site):
    assert site.run(shell="sleep 60", timeout="100ms").state == "timed_out"


def test_stopping_a_command_ends_the_whole_group_with_term_and_then_kill(site):
    polite = site.start(shell="trap 'echo bye; exit' TERM; sh -c 'echo $$; exec sleep 60' & wait")
    deaf = site.start(shell="""sh -c 'trap "" TERM; echo $$; exec sleep 60' & wait""")
    eventually(lambda: site.log(polite) and site.log(deaf))
    polite.cancel()
    deaf.cancel()
    assert polite.wait(30).state == deaf.wait(30).state == "cancelled"
    child, farewell = site.log(polite).split()
    assert farewell == "bye"
    eventually(lambda: gone(child) and gone(site.log(deaf)))


def test_a_secret_is_masked_even_when_printed_in_two_halves(site):
    command = 'printf %s "${KEY% *}"; sleep 0.1; echo " ${KEY#* }"; test "$KEY" = "open sesame" && exit 4'
    run = site.run(shell=command, env={"KEY": "${secret:key}"})
    assert (site.log(run), run.error) == ("***\n", "exit code 4: ***")


class Endpoint(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, dict(self.headers), body))
        self.send_response({"/busy": 503, "/moved": 302}.get(self.path, 200))
        self.send_header("Location", "/")
        self.send_header("Set-Cookie", "session=1")
        self.send_header("Content-Security-Policy", "x" * 10_000)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(self.headers.get("Authorization", "plain").encode())
            while self.path in ("/drip", "/flood"):
                self.wfile.write(b"x" * (1 if self.path == "/drip" else 10_000))
                time.sleep(0.005)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def web():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_request_carries_params_a_key_and_secrets_but_no_cookies(site, web):
    assert site.run(http={"url": web.url}).result == {"status": 200, "body": "plain"}
    assert web.seen[-1][0] == "GET"
    params = {"text": "${secret:key}"}
    run = site.run(http={"url": web.url, "headers": {"authorization": "Bearer ${secret:key}"}}, params=params)
    method, headers, body = web.seen[-1]
    assert (method, json.loads(body), headers["Content-Type"]) == ("POST", params, "application/json")
    assert (headers["Idempotency-Key"], headers["Authorization"]) == (run.id, "Bearer open sesame")
    assert "Cookie" not in headers and run.result["body"] == "Bearer ***"


def test_a_request_fails_unless_it_gets_2xx(site, web):
    busy = site.run(http={"url": f"{web.url}/busy"})
    assert (busy.reason, busy.error) == ("HTTP 503", "HTTP 503: plain")
    assert site.run(http={"url": f"{web.url}/moved"}).reason.startswith("HTTP 302")
    assert (
        site.run(http={"url": f"http://127.0.0.1:{free_port()}"}).reason
        == "cannot connect: Connection refused"
    )


def test_a_response_is_bounded_in_time_and_size(site, web):
    slow = site.run(http={"url": f"{web.url}/drip"}, timeout="200ms")
    assert (slow.state, site.log(slow)) == ("timed_out", "")
    result = site.run(http={"url": f"{web.url}/flood"}).result
    assert result["truncated"] and len(result["body"]) == limits.HTTP_RESPONSE_BYTES
