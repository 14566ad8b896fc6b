from pathlib import Path

import pytest

from tickwell.manifest.read import read_manifest
from tickwell.v1.options_pb2 import output_only

EVERY_FIELD = Path(__file__).with_name("every_field.yaml")


def fields_in(message):
    """The full name of each field that is set, at any depth."""
    for field, value in message.ListFields():
        yield field.full_name
        if is_ours(field.message_type):
            for each in value if field.is_repeated else [value]:
                yield from fields_in(each)


def fields_of(kind):
    """The full name of each field that a manifest can state, at any depth."""
    for field in kind.fields:
        if field.name != "etag" and not field.GetOptions().Extensions[output_only]:
            yield field.full_name
            if is_ours(field.message_type):
                yield from fields_of(field.message_type)


def is_ours(kind):
    return kind and kind.file.package == "tickwell.v1" and not kind.GetOptions().map_entry


def counts(result):
    return tuple(result[word] for word in ("created", "updated", "deleted", "unchanged"))


def test_export_then_apply_changes_nothing(tickwell, app):
    manifest = EVERY_FIELD.read_text().replace("APP", app).encode()
    stated = read_manifest(manifest).whole()
    assert set(fields_in(stated)) == set(fields_of(stated.DESCRIPTOR))
    assert f"+ job {app}/lamp" in tickwell("apply", "-f", "-", "--dry-run", input=manifest)
    tickwell.refuses(3, "app", "get", app)
    assert counts(tickwell.json("apply", "-f", "-", "--set", app, input=manifest)) == (8, 0, 0, 0)
    assert tickwell.json("job", "get", f"{app}/once")["at"] == "2090-01-01T00:00:00Z"

    for arguments in ([], ["-o", "json"], ["--app", app]):
        exported = tickwell("export", *arguments).encode()
        result = tickwell.json("apply", "-f", "-", input=exported)
        assert counts(result)[:3] == (0, 0, 0), result
    assert result["unchanged"] == 7
    assert set(fields_in(read_manifest(tickwell("export").encode()).whole())) == set(fields_in(stated))

    assert "cpu > 1000" in tickwell("flow", "get", app)
    for noun in ("flow", "app", "channel", "calendar"):
        assert app in tickwell(noun, "list")
        tickwell(noun, "delete", app, *["--force"] * (noun == "app"))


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
