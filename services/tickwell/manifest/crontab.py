"""Turns a crontab into jobs that do what cron did, and says by line where they cannot."""

import re
import shlex
from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import tzlocal

from tickwell.manifest.source import Source, load
from tickwell.model import times
from tickwell.model.checks import VARIABLE
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import check_name, quoted
from tickwell.model.validate import check_job
from tickwell.v1 import job_pb2
from tickwell.v1.cluster_pb2 import Manifest

_SETTING = re.compile(r"""(?P<quote>["']?)(?P<name>[^\s="'*@][^\s="']*)(?P=quote)\s*=(?P<value>.*)""")
_ENTRY = re.compile(r"(?P<schedule>@\S+|(?:\S+[ \t]+){4}\S+)[ \t]+(?P<command>\S.*)")
# A backslash hides the character after it, be that another backslash.
_BEFORE_INPUT = re.compile(r"(?:\\.|\\$|[^\\%])*")
_DEFAULT_SHELL = "/bin/sh"
_UNSUPPORTED = {
    "MAILTO": "output is kept with each run and not mailed; for mail on failure, add a channel and alerts",
    "MAILFROM": "a channel's URL says who alerts are from",
    "RANDOM_DELAY": "give the jobs a jitter instead",
}


class Imported(NamedTuple):
    manifest: Manifest
    # What was left out or works otherwise, each with its file and line.
    notes: list[str]


def import_crontab(
    origin: Path | str | bytes,
    *,
    name: str = "",
    system: bool = False,
    timezone: str = "",
    app: str = "",
    server: str = "",
    paused: bool = False,
) -> Imported:
    """`system` says that each entry has a user column. `timezone` is this host's by default."""
    times.zone(timezone)
    for field, value in (("app", app), ("server", server)):
        if value:
            check_name(value, field)
    template = job_pb2.Job(
        app=app,
        servers=[server] if server else None,
        paused=paused or None,
        # Cron starts a command however many are running, and makes up for nothing.
        overlap=job_pb2.OVERLAP_ALLOW,
        catch_up=job_pb2.CatchUp(older=job_pb2.OLDER_SKIP),
    )
    source = load(origin, name)
    if not source.text.strip():
        # What a `crontab -l` that failed leaves. Applied with --prune, it would delete a whole set.
        raise source.fault(1, "it is empty; check the command that should have written it")
    table = _Table(source, template, timezone, system)
    for number, line in enumerate(source.lines(), 1):
        try:
            table.read(number, line.lstrip().removesuffix("\n"))
        except InvalidArgument as error:
            raise source.fault(number, str(error), error.reason) from None
    if not table.manifest.jobs:
        source.note(1, "it has no entry to import")
    return Imported(table.manifest, source.notes)


class _Table:
    """A crontab as far as it has been read."""

    def __init__(self, source: Source, template: job_pb2.Job, timezone: str, system: bool) -> None:
        self.manifest = Manifest()
        self._source = source
        self._template = template
        self._timezone = timezone
        self._system = system
        self._cron_tz = ""
        self._variables: dict[str, str] = {}
        self._names: Counter[str] = Counter()

    def read(self, line: int, text: str) -> None:
        if not text or text.startswith("#"):
            return
        if setting := _SETTING.fullmatch(text):
            self._set(line, setting["name"], _unquoted(setting["value"].strip()))
        elif entry := _ENTRY.fullmatch(text):
            self._add(line, " ".join(entry["schedule"].split()), entry["command"])
        else:
            raise InvalidArgument(
                f"{quoted(text)} is neither NAME=value nor five time fields and a command; mend or remove it",
                reason="BAD_FILE",
            )

    def _set(self, line: int, name: str, value: str) -> None:
        if name == "CRON_TZ":
            times.zone(value)
            self._cron_tz = value
        elif name in _UNSUPPORTED:
            self._source.note(line, f"{name} is left out: {_UNSUPPORTED[name]}")
        elif not VARIABLE.fullmatch(name):
            self._source.note(line, f"{quoted(name)} is left out: a shell has no such variable names")
        else:
            self._variables[name] = value

    def _add(self, line: int, schedule: str, entry: str) -> None:
        if schedule.lower() == "@reboot":
            self._source.note(line, "@reboot is left out: start that command from the host's service manager")
            return
        command = self._without_user(line, entry)
        if "\\\\" in command:
            self._source.note(line, "\\\\ is kept as written; Debian's cron, unlike others, makes it one \\")
        self._timezone = self._timezone or ("" if self._cron_tz else _host_zone())
        job = self.manifest.jobs.add()
        job.CopyFrom(self._template)
        job.name = self._name(schedule, entry, command)
        job.cron = schedule
        job.timezone = self._cron_tz or self._timezone
        job.shell = _command_line(command, self._variables.get("SHELL") or _DEFAULT_SHELL)
        job.env.update(self._variables)
        job.cwd = self._variables.get("HOME") or "~"
        check_job(job)

    def _without_user(self, line: int, entry: str) -> str:
        user, *command = entry.split(maxsplit=1)
        if not self._system:
            if user == "root":
                self._source.note(line, "root looks like a user column; if it is one, import with --system")
            return entry
        if not command or not re.fullmatch(r"\w[\w.@$-]*", user):
            problem = "a system crontab has a user and then a command; for a user's crontab, drop --system"
            raise InvalidArgument(problem, reason="BAD_FILE")
        self._source.note(
            line, f"the user column is left out: the job runs as its agent's user, not as {user}"
        )
        return command[0]

    def _name(self, schedule: str, entry: str, command: str) -> str:
        """Made from the entry alone, so that it stays the same wherever the line moves."""
        facts = "\n".join([schedule, entry.strip(), self._cron_tz, *self._template.servers])
        name = f"{_program(command)}-{sha256(facts.encode()).hexdigest()[:8]}"
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}-{self._names[name]}"


def _host_zone() -> str:
    try:
        return times.zone(tzlocal.get_localzone_name() or "UTC").key
    except (LookupError, ValueError, InvalidArgument):
        problem = "this host's zone has no IANA name; give one with --timezone"
        raise InvalidArgument(problem, reason="BAD_TIMEZONE") from None


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'" else value


def _command_line(entry: str, shell: str) -> str:
    """The first bare % ends the command. The rest is its input, in which each bare % is a line break."""
    end = match.end() if (match := _BEFORE_INPUT.match(entry)) else 0
    command, stdin = _percent_signs(entry[:end]).rstrip(), _percent_signs(entry[end + 1 :])
    if not stdin and shell == _DEFAULT_SHELL:
        return command
    run = f"{shlex.quote(shell)} -c {shlex.quote(command)}"
    if not stdin:
        return f"exec {run}"
    lines = stdin.removesuffix("\n").split("\n")
    return f"printf '%s\\n' {shlex.join(lines)} | {run}"


def _percent_signs(text: str) -> str:
    return re.sub(r"\\.|%", lambda match: {"\\%": "%", "%": "\n"}.get(match[0], match[0]), text)


def _program(command: str) -> str:
    """A word for the job's name: the first program that is more than a preamble."""
    for part in re.split(r"&&|\|\||[;|]", command):
        words = [word for word in part.strip(" \t({").split() if "=" not in word]
        if words and words[0] not in ("cd", "test", "[", "sleep", ".", "source"):
            program = re.sub(r"[^A-Za-z0-9]+", "-", words[0].rpartition("/")[2])[:40].strip("-")
            return program.lower() or "cron"
    return "cron"
