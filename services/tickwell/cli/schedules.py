"""tickwell next"""

import click

from tickwell.cli import output
from tickwell.cli.commands import Command, option, output_option


@click.command(
    "next",
    cls=Command,
    epilog="""
    tickwell next '30 18 * * mon-fri' --timezone Europe/Berlin
    tickwell next '0 0 12 ? * 6L' --after 2027-01-01 -n 12 -o json
    """,
)
@click.argument("expression", nargs=-1, required=True, metavar="EXPRESSION")
@option("--timezone", default="UTC", metavar="ZONE", help="An IANA zone such as Europe/Berlin. Default: UTC.")
@option("--after", metavar="TIME", help="With no offset, in --timezone. Default: now.")
@option(
    "-n", "--count", type=click.IntRange(1, 100_000), default=5, metavar="N", help="How many. Default: 5."
)
@output_option
def next_command(expression: tuple[str, ...], timezone: str, after: str | None, count: int) -> None:
    """Explain a cron expression and show when it fires. Needs no server."""
    from tickwell.model import times
    from tickwell.model.describe import describe_cron
    from tickwell.model.schedule import cron_schedule

    if len(expression) > 1:
        raise click.UsageError("Put the expression in quotes, or the shell expands its stars: '*/5 * * * *'.")
    zone, schedule = times.zone(timezone), cron_schedule(expression[0], timezone)
    upcoming = schedule.upcoming(
        times.parse_time(after, timezone, "after") if after else times.now_ms(), count
    )
    if output.wants_json():
        output.say_json([times.format_time(ms) for ms in upcoming])
        return
    output.say(f"{describe_cron(expression[0])} ({timezone})")
    for time in map(times.to_datetime, upcoming):
        output.say(f"  {time.astimezone(zone):%a} {output.moment(time, zone)}  ({output.relative(time)})")
    if len(upcoming) < count:
        output.say("  and never again")
