"""What all commands share: the layout of --help, the flags that find a broker, and kinds of flag value."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tickwell.model.errors import TickwellError
from tickwell.model.names import in_app, suggest

if TYPE_CHECKING:
    from tickwell.sdk.blocking import Client

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class Option(click.Option):
    """An option that --help lists under a heading."""

    def __init__(self, *args: Any, section: str = "Options", **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.section = section


class Command(click.Command):
    """Its `epilog` is examples, one to a line."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "section", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        if self.epilog:
            with formatter.section("Examples"):
                for line in inspect.cleandoc(self.epilog).splitlines():
                    formatter.write(f"  {line}\n")

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The examples come first, where they are seen."""


class Group(Command, click.Group):
    command_class = Command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        names = self.list_commands(ctx)
        if args[0] not in names and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}; {suggest(args[0], names)}")
        return super().resolve_command(ctx, args)


def option(*names: str, **keywords: Any) -> Callable[[F], F]:
    return click.option(*names, cls=Option, **keywords)


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in the order given."""
    return lambda function: functools.reduce(lambda f, add: add(f), reversed(decorators), function)


def _remember(ctx: click.Context, param: click.Parameter, value: object) -> None:
    """These flags may stand before the command or after it. One that is typed beats a variable."""
    typed = ctx.get_parameter_source(param.name or "") is click.core.ParameterSource.COMMANDLINE
    if typed or (value is not None and param.name not in ctx.meta):
        ctx.meta[param.name or ""] = value


def _shared(*names: str, **keywords: Any) -> Callable[[F], F]:
    return option(*names, expose_value=False, callback=_remember, **keywords)


def _connection(name: str, **keywords: Any) -> Callable[[F], F]:
    return _shared(name, section="Connection", envvar=variable_of(name), show_envvar=True, **keywords)


def variable_of(flag: str) -> str:
    return "TICKWELL_" + flag.removeprefix("--").replace("-", "_").upper()


class Parsed(click.ParamType):  # type: ignore[type-arg]  # generic only in the latest releases
    """A value that a function of the text yields."""

    envvar_list_splitter = ","

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (TickwellError, ValueError) as error:
            self.fail(f"{getattr(error, 'message', error)}.", param, ctx)


def _duration_ms(text: str) -> int:
    from tickwell.model.times import parse_duration

    return parse_duration(text)


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"""{text[:60]!r} is not JSON ({error}); quote it like '{{"key": "value"}}'"""
        ) from None


def _parse_pair(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{text!r} is not KEY=VALUE")
    return {key: value}


def _parse_pairs(text: str) -> dict[str, str]:
    """A comma starts another pair only if a key follows it."""
    return merged(map(_parse_pair, re.split(r", *(?=[^,=]+=)", text)))


def merged(mappings: Iterable[dict[str, str]]) -> dict[str, str]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def split_commas(values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


DURATION_MS = Parsed("duration", _duration_ms)
JSON = Parsed("json", parse_json)
PAIR = Parsed("key=value", _parse_pair)
PAIRS = Parsed("key=value,...", _parse_pairs)

output_option: Callable[[Any], Any] = _shared(
    "-o", "--output", type=click.Choice(["table", "json"]), help="A table, or one JSON document."
)
home_option: Callable[[Any], Any] = option(
    "--home",
    metavar="DIR",
    envvar="TICKWELL_HOME",
    show_envvar=True,
    help="Where data is kept. Default: the platform's data folder.",
)
reach_options = options(
    _connection(
        "--broker", metavar="ADDRS", help="HOST:PORT, or several with commas. Default: the local `up`."
    ),
    _connection("--token-file", type=FILE, help="A file that holds the token. Or set TICKWELL_TOKEN."),
    _connection("--tls-ca", type=FILE, help="The certificate to check servers against."),
    _connection("--insecure", is_flag=True, help="Do without TLS, even beyond loopback."),
    _connection("--home", metavar="DIR", help="Where the local `up` keeps its address and token."),
)
connection_options = options(
    reach_options,
    _connection("--request-timeout", type=DURATION_MS, help="The longest wait for one answer. Default: 30s."),
)


def limit_option(default: int) -> Callable[[F], F]:
    return option(
        "--limit",
        "-n",
        type=click.IntRange(min=0),
        metavar="N",
        default=default,
        help=f"Show at most this many; 0 shows all. Default: {default}.",
    )


def connect(timeout: str = "30s") -> "Client":
    """A client that is closed when the command ends."""
    from tickwell.sdk.blocking import Client

    context = click.get_current_context()
    given = context.meta
    client = Client(
        given.get("broker"),
        token_file=given.get("token_file"),
        tls_ca=given.get("tls_ca"),
        insecure=given.get("insecure", False),
        timeout=given["request_timeout"] / 1000 if "request_timeout" in given else timeout,
        home=given.get("home"),
    )
    return context.with_resource(client)


client_options = options(output_option, connection_options)


def complete_job(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    """Nothing, rather than an error or a long wait, if no broker answers."""
    try:
        with ctx:
            jobs = connect(timeout="1s").jobs.list(search=typed, definitions_only=True, limit=200).all()
    except TickwellError:
        return []
    names = [f"{job.app}/{job.name}" for job in jobs] + [job.name for job in jobs if job.app == "default"]
    return [name for name in names if name.startswith(typed)]


def job_argument(name: str = "job", **keywords: Any) -> Callable[[F], F]:
    """JOB, and an --app that completes a bare name as it does in `job create`."""

    def complete(ctx: click.Context, param: click.Parameter, given: Any) -> Any:
        app = ctx.meta.get("app")
        if ctx.resilient_parsing:
            return given
        return in_app(given, app) if isinstance(given, str) else [in_app(job, app) for job in given]

    return options(
        click.argument(name, callback=complete, shell_complete=complete_job, **keywords),
        _shared("--app", is_eager=True, help="The job's app, if JOB is a bare name."),
    )
