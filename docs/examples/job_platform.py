"""A platform on which teams create their own jobs. Each team has an app, a quota and a token."""

from tickwell import Client, Context, TickwellError, handler


@handler
def send_report(ctx: Context) -> str:
    return f"sent {ctx.params['report']} for {ctx.job.partition('/')[0]}"


def onboard(admin: Client, team: str) -> str:
    """Returns the team's token, which is shown only this once."""
    admin.apps.update(team, max_jobs=10_000, max_running=20)
    return admin.tokens.create(f"{team}-platform", role="operator", apps=[team]).secret


def schedule_report(client: Client, team: str, report: str, cron: str) -> str:
    """What the platform's own API would do with a user's form. Returns the answer for that user."""
    try:
        job = client.jobs.put(report, app=team, cron=cron, handler="send_report", params={"report": report})
    except TickwellError as error:
        return f"refused, {error}"  # It names the field at fault and the remedy.
    return f"saved, {job.schedule_text}"


if __name__ == "__main__":
    with Client() as admin:
        sales = admin.with_options(token=onboard(admin, "sales"))
        try:
            print(schedule_report(sales, "sales", "pipeline", "0 8 * * mon"))
            print(schedule_report(sales, "sales", "leap-report", "0 8 30 2 *"))
            print(schedule_report(sales, "payroll", "salaries", "0 8 1 * *"))
            print(sales.jobs.run("sales/pipeline").result())
        finally:
            admin.tokens.revoke("sales-platform")
