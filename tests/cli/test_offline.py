"""What needs no server."""

import shlex

import click
import pytest
from click.shell_completion import ShellComplete

from harness import free_port
from tickwell.cli import main, output
from tickwell.model.codec import is_output_only
from tickwell.v1.job_pb2 import Job


def commands(group=main.tickwell, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


COMMANDS = dict(commands())
SERVICES = {("up",), ("broker",), ("scheduler",), ("agent",)}


def flags(path):
    return {flag: param for param in COMMANDS[path].params for flag in param.opts if flag.startswith("-")}


def test_every_command_has_help_and_every_flag_an_explanation(offline):
    for path, command in COMMANDS.items():
        assert command.help.partition("\n")[0][:30] in offline(*path, "--help")
        assert path[0] in offline("help")
        assert all(param.help for param in flags(path).values())


def test_the_examples_use_flags_that_exist():
    examples = [part for command in COMMANDS.values() for part in (command.epilog or "").split("\n")]
    for example in [
        part for line in examples for part in line.split("|") if part.strip().startswith("tickwell")
    ]:
        words = shlex.split(example, comments=True)[1:]
        path = next(path for path in COMMANDS if tuple(words[: len(path)]) == path)
        assert {word for word in words if word.startswith("--")} <= set(flags(path)), example


def test_every_service_flag_has_a_variable_and_every_other_command_takes_json():
    for path in COMMANDS.keys() - {("completion",)}:
        if path not in SERVICES:
            assert "-o" in flags(path), path
            continue
        for flag, param in flags(path).items():
            assert param.envvar == "TICKWELL_" + flag[2:].upper().replace("-", "_")


def test_every_job_field_is_a_flag():
    fields = {field.name for field in Job.DESCRIPTOR.fields if not is_output_only(field)} - {"name"}
    for verb in ("create", "update"):
        assert {f"--{name.replace('_', '-')}" for name in fields} <= set(flags(("job", verb)))


def test_next(offline):
    arguments = "next", "30 2 * * *", "--timezone", "Europe/Berlin", "--after", "2027-03-27", "-n", 2
    assert offline.json(*arguments) == ["2027-03-27T01:30:00Z", "2027-03-28T01:00:00Z"]
    assert "Sun 2027-03-28 03:00:00 CEST" in offline(*arguments)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("next '*/90 * * * *'", "90"),
        ("next 0 0 a b c", "quotes"),
        ("next @daily --timezone Europe/Berln", "Europe/Berlin"),
        ("job lst", "'list'"),
        ("job show x", "use one of create, get"),
        ("job create x --shell echo hi", "needs quotes. See"),
        ("job create x --script run.py", "--script-source"),
        ("job get a/x --app b", "give only one"),
        ("run logs ''", "required"),
        ("job create x --params {a:1}", "not JSON"),
        ("job create x --env NAME", "KEY=VALUE"),
        ("job create x --evry 1s", "--every"),
        ("job update x", "Nothing to change"),
        ("job list --broker nowhere", "HOST:PORT"),
        ("apply -f a.yaml -f b.yaml", "one file"),
        ("apply -f a.yaml --prune", "set"),
        ("up --history-size lots", "10GB"),
        ("agent --allow ftp", "shell"),
    ],
)
def test_bad_input_is_one_line(offline, arguments, said):
    assert said in offline.refuses(2, *shlex.split(arguments))


def test_with_no_server(offline, monkeypatch):
    assert "tickwell up" in offline.refuses(6, "job", "list", "-o", "json")
    address = f"127.0.0.1:{free_port()}"
    assert "TICKWELL_TOKEN" in offline.refuses(5, "--broker", address, "status")
    monkeypatch.setenv("TICKWELL_TOKEN", "any")
    assert address in offline.refuses(6, "status", "--broker", address)


def test_import_crontab(offline):
    done = offline.attempt(
        "import", "crontab", "-", "--timezone", "UTC", input=b"@reboot x\n5 4 * * * backup\n"
    )
    assert (done.code, "5 4 * * *" in done.out, "stdin:1" in done.err) == (0, True, True)


def test_completion(offline):
    def complete(*words):
        completer = ShellComplete(main.tickwell, {}, "tickwell", "_TICKWELL_COMPLETE")
        return [item.value for item in completer.get_completions(list(words[:-1]), words[-1])]

    assert "_TICKWELL_COMPLETE" in offline("completion", "zsh")
    assert complete("job", "pa") == ["pause"]
    assert complete("job", "create", "x", "--overlap", "r") == ["replace"]
    assert complete("job", "get", "") == []


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.0124, "12ms"), (0.9999, "1s"), (3.44, "3.4s"), (59.99, "1m"), (183_900, "2d3h")]
)
def test_spans(seconds, text):
    assert output.span(seconds) == text
