import os
import subprocess
import sys

import pytest

from tickwell.manifest.crontab import import_crontab
from tickwell.model.errors import InvalidArgument


def imported(text, **options):
    return import_crontab(text.encode(), name="tab", **{"timezone": "UTC"} | options)


@pytest.mark.parametrize(
    ("crontab", "output"),
    [
        (r"* * * * * echo 100\%", "100%\n"),
        (r"* * * * * printf '\%s-' a b", "a-b-"),
        (r"* * * * * printf 'a\tb'", "a\tb"),
        ("* * * * * cat%one%%it's $HOME `x` \\n 5\\%", "one\n\nit's $HOME `x` \\n 5%\n"),
        ("* * * * * cat%one%", "one\n"),
        ("* * * * * cat%", ""),
        ("* * * * * read a; echo $a; cat # both read it%one%two", "one\ntwo\n"),
        ('A = " b " \nB=$A:~ # kept\n@daily echo "[$A][$B]"\nA=later', "[ b ][$A:~ # kept]\n"),
        ("A=1\nA=''\n* * * * * X=y; echo \"$X[$A]\"", "y[]\n"),
        ("SHELL=/bin/bash\n* * * * * echo {1..3} 'q'", "1 2 3 q\n"),
        ("SHELL=/bin/bash\n* * * * * read -a words; echo ${words[1]}%a b", "b\n"),
        ("HOME=/usr\n* * * * * pwd", "/usr\n"),
    ],
)
def test_commands_do_what_cron_would(crontab, output):
    [job] = imported(crontab).manifest.jobs
    ran = subprocess.run(
        ["/bin/sh", "-c", job.shell],
        env={"PATH": os.defpath, **job.env},
        cwd=os.path.expanduser(job.cwd),
        input="",
        capture_output=True,
        text=True,
    )
    assert (ran.stdout, ran.stderr) == (output, "")


def test_settings_apply_to_the_lines_after_them():
    text = "0 1 * * * a\nCRON_TZ='Asia/Tokyo'\nX=1\n0\t2 * * * b\nCRON_TZ=\n@hourly c\n"
    jobs = imported(text, timezone="Europe/Berlin", app="ops", server="web-1", paused=True).manifest.jobs
    assert [(job.cron, job.timezone, dict(job.env)) for job in jobs] == [
        ("0 1 * * *", "Europe/Berlin", {}),
        ("0 2 * * *", "Asia/Tokyo", {"X": "1"}),
        ("@hourly", "Europe/Berlin", {"X": "1"}),
    ]
    assert all(job.app == "ops" and job.servers == ["web-1"] and job.paused for job in jobs)


def test_the_default_zone_is_the_hosts():
    code = "from tickwell.manifest.crontab import *; print(import_crontab(b'@daily x')[0].jobs[0].timezone)"
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"TZ": "Asia/Tokyo"})
        == b"Asia/Tokyo\n"
    )


def test_names_are_distinct_and_survive_edits_to_other_lines():
    lines = [
        "0 1 * * * cd /srv && ./bin/Backup.sh",
        "0 2 * * * cd /srv && ./bin/Backup.sh",
        *["@daily x"] * 2,
    ]
    names = [job.name for job in imported("\n".join(lines)).manifest.jobs]
    assert len(set(names)) == 4
    assert names[0].startswith("backup-sh-")
    moved = imported("\n".join(["# new", "@hourly y", *reversed(lines)])).manifest.jobs
    assert {job.name for job in moved} > set(names)


def test_what_cannot_carry_over_is_reported_by_line():
    manifest, notes = imported("MAILTO=me\n@reboot root x\n\n0 1 * * * www-data y z\n", system=True)
    assert [(job.shell, dict(job.env)) for job in manifest.jobs] == [("y z", {})]
    for note, start, word in zip(
        notes, ["tab:1:", "tab:2:", "tab:4:"], ["MAILTO", "@reboot", "www-data"], strict=True
    ):
        assert note.startswith(start) and word in note
    assert "--system" in imported("0 1 * * * root y\n").notes[0]


@pytest.mark.parametrize("line", ["*/90 * * * * x", "0 1 * * *", "hello", "CRON_TZ=Mars/Olympus", "@often x"])
def test_a_bad_line_is_refused(line):
    with pytest.raises(InvalidArgument) as refusal:
        imported(f"# first\n{line}\n")
    assert refusal.value.field == "tab:2"


def test_what_a_failed_listing_leaves_is_no_crontab():
    with pytest.raises(InvalidArgument, match="empty"):
        imported("\n")
    assert not imported("# no entry\n").manifest.jobs
