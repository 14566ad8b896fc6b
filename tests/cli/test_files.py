from pathlib import Path

import pytest

MANIFEST = """
apps:
  - {name: APP, timezone: Europe/Berlin, max_running: 5}
channels:
  - {name: APP, url: "http://127.0.0.1:9/hook"}
calendars:
  - {name: APP, weekdays: [mon, fri], exclude: [2027-12-24]}
jobs:
  - {app: APP, name: lamp, cron: "30 18 * * *", handler: echo, params: {state: on, id: "007"}, calendar: APP}
  - {app: APP, name: once, at: 2090-01-01T01:00, shell: "echo 'ü'\\necho b", alerts: {notify: [APP]}}
flows:
  - {name: APP, when: cpu > 1000, for: 10s, then: {new_jobs: queue}}
"""


def counts(result):
    return tuple(result[word] for word in ("created", "updated", "deleted", "unchanged"))


def test_export_then_apply_changes_nothing(tickwell, app):
    manifest = MANIFEST.replace("APP", app).encode()
    assert f"+ job {app}/lamp" in tickwell("apply", "-f", "-", "--dry-run", input=manifest)
    tickwell.refuses(3, "app", "get", app)
    assert counts(tickwell.json("apply", "-f", "-", "--set", app, input=manifest)) == (6, 0, 0, 0)
    assert tickwell.json("job", "get", f"{app}/once")["at"] == "2090-01-01T00:00:00Z"

    for arguments in ([], ["-o", "json"], ["--app", app]):
        exported = tickwell("export", *arguments).encode()
        result = tickwell.json("apply", "-f", "-", input=exported)
        assert counts(result)[:3] == (0, 0, 0), result
    assert result["unchanged"] == 5

    assert "cpu > 1000" in tickwell("flow", "get", app)
    tickwell("app", "delete", app, "--force")
    for noun in ("flow", "channel", "calendar"):
        assert app in tickwell(noun, "list")
        tickwell(noun, "delete", app)


@pytest.mark.parametrize("fault", ["cron: 61 * * * *", "calendar: nowhere"])
def test_an_error_names_the_file_and_line_and_nothing_is_written(tickwell, app, fault):
    Path("jobs.yaml").write_text(
        f"jobs:\n  - {{app: {app}, name: a, handler: echo}}\n  - name: b\n    handler: echo\n    {fault}\n"
    )
    assert "jobs.yaml:5" in tickwell.refuses(2, "apply", "-f", "jobs.yaml")
    assert tickwell.json("job", "list", "--app", app) == []


def test_an_interrupted_apply_is_finished_by_running_it_again(tickwell, server, app):
    def interrupt(progress):
        if progress.stage == "writing":
            raise KeyboardInterrupt

    Path("jobs.csv").write_text("app,name,handler\n" + "".join(f"{app},j{n},echo\n" for n in range(6000)))
    with pytest.raises(KeyboardInterrupt):
        server.client().apply("jobs.csv", on_progress=interrupt)
    assert sum(counts(tickwell.json("apply", "-f", "jobs.csv"))) == 6000
    assert [sub["job_count"] for sub in tickwell.json("app", "get", app)["sub_apps"]] == [1000] * 6
    tickwell("app", "delete", app, "--force")


def test_a_backup_is_private_and_a_failed_one_leaves_the_last(tickwell, app, tmp_path):
    tickwell("backup", "saved")
    saved = Path("saved").read_bytes()
    assert Path("saved").stat().st_mode & 0o777 == 0o600
    Path("token").write_text(tickwell("token", "create", app, "--role", "viewer"))
    tickwell.refuses(5, "backup", "saved", "--token-file", "token")
    assert (Path("saved").read_bytes(), {path.name for path in tmp_path.iterdir()}) == (
        saved,
        {"saved", "token"},
    )
    assert "nowhere/saved" in tickwell.refuses(1, "backup", "nowhere/saved")
