"""The `tickwell` command: finds the subcommand, and turns whatever goes wrong into one line and an exit code.

Start-up time is a feature: a subcommand's module is imported only when it is named.
"""

import importlib
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

import click

from tickwell.cli.commands import Group, connection_options, output_option
from tickwell.cli.output import note
from tickwell.model.errors import TickwellError

# Each command, under its heading in --help, with the module that defines it.
_COMMANDS = {
    "Services": {"up": "up", "broker": "services", "scheduler": "services", "agent": "services"},
    "Jobs and runs": {"job": "jobs", "run": "runs", "next": "schedules", "app": "definitions"},
    "Files": {"apply": "files", "export": "files", "import": "files"},
    "Rules and alerts": {
        "flow": "definitions",
        "calendar": "definitions",
        "channel": "definitions",
        "alert": "alerts",
    },
    "Operations": {
        "status": "cluster",
        "server": "servers",
        "token": "tokens",
        "audit": "tokens",
        "backup": "cluster",
        "restore": "cluster",
        "completion": "completion",
    },
}
_MODULES = {name: module for section in _COMMANDS.values() for name, module in section.items()}

_EXIT_CODES = {
    "INVALID_ARGUMENT": 2,
    "NOT_FOUND": 3,
    "ALREADY_EXISTS": 4,
    "ABORTED": 4,
    "FAILED_PRECONDITION": 4,
    "RESOURCE_EXHAUSTED": 4,
    "UNAUTHENTICATED": 5,
    "PERMISSION_DENIED": 5,
    "UNAVAILABLE": 6,
    "DEADLINE_EXCEEDED": 7,
}


class _Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"tickwell.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _COMMANDS.items():
            commands = filter(None, (self.get_command(ctx, name) for name in names))
            with formatter.section(heading):
                formatter.write_dl([(f"{each.name:<10}", each.get_short_help_str(80)) for each in commands])


@click.group(
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="""
    tickwell up    # and then, in another terminal:
    tickwell job create hello --every 2s --shell 'echo hi'
    tickwell run list hello
    """,
)
@click.version_option(package_name="tickwell", message="tickwell %(version)s")
@output_option
@connection_options
def tickwell() -> None:
    """Tickwell, a distributed job scheduler.

    Exit codes: 0 done, 1 the run or check failed, 2 bad input, 3 not found, 4 refused in the present
    state, 5 not allowed, 6 unreachable, 7 timed out.
    """


def main() -> NoReturn:
    prepare_process()
    sys.exit(exit_code_of(lambda: run(sys.argv[1:])))


def run(arguments: list[str]) -> None:
    if instruction := os.environ.get("_TICKWELL_COMPLETE"):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(tickwell, {}, "tickwell", "_TICKWELL_COMPLETE", instruction))
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:], "--help"]
    with tickwell.make_context("tickwell", arguments) as context:
        tickwell.invoke(context)


def prepare_process() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's own log lines would repeat ours, less clearly.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # It was closed, and the next socket would take its descriptor.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def exit_code_of(work: Callable[[], None]) -> int:
    """Does the work, and says in one line what went wrong, if anything did."""
    try:
        try:
            work()
        except BaseExceptionGroup as group:
            raise _first_of(group) from None
        finally:
            sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.UsageError as error:
        return _fail(_usage_message(error), 2)
    except click.ClickException as error:
        return _fail(error.format_message(), error.exit_code)
    except TickwellError as error:
        # These fields are the command's own argument, which the message names already.
        obvious = error.code != "INVALID_ARGUMENT" and error.field in ("job", "id", "name", "channel")
        return _fail(error.message if obvious else str(error), _EXIT_CODES.get(error.code, 1))
    except (KeyboardInterrupt, click.Abort):
        return 130
    except BrokenPipeError:
        _discard_output()
        return 141
    except OSError as error:
        if not error.filename:  # Standard output may be what is full.
            _discard_output()
        return _fail(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error), 1
        )
    except Exception as error:
        if os.environ.get("TICKWELL_DEBUG"):
            raise
        return _fail(f"{type(error).__name__}: {error}. This is a bug; TICKWELL_DEBUG=1 shows where.", 1)
    return 0


def _usage_message(error: click.UsageError) -> str:
    message = error.format_message()
    if message.startswith("Got unexpected extra argument"):
        message += "; a value that has spaces or stars needs quotes"
    if not message.rstrip(")").endswith((".", "?")):
        message += "."
    return f"{message} See `{error.ctx.command_path} --help`." if error.ctx else message


def _fail(message: str, code: int) -> int:
    note(f"error: {' '.join(part.strip() for part in message.splitlines())}")
    return code


def _discard_output() -> None:
    """Python would try once more to flush it on the way out, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
