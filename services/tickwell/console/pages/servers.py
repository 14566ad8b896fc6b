"""The list of servers, one server's load, and drain, resume and promote."""

from datetime import timedelta

from aiohttp import web

from tickwell.console.charts import Chart, Series, line_chart
from tickwell.console.visit import Routes, Visit
from tickwell.console.wording import compact, percent
from tickwell.v1.records import Load

routes = Routes()

_CHARTED_SERVERS = 4


def _chart(title: str, samples: list[Load], *lines: tuple[str, str, str], minutes: int = 5) -> Chart:
    """Each line is a label, a tone and a field of the samples."""
    series = [Series(label, tone, [getattr(each, name) for each in samples]) for label, tone, name in lines]
    times, span = [each.time for each in samples], timedelta(minutes=minutes)
    if lines[0][2] == "running":
        return line_chart(title, times, series, compact, span=span, least=4)
    return line_chart(title, times, series, percent, span=span, least=100)


@routes.get("/servers", needs="ListServers")
async def list_servers(visit: Visit) -> web.Response:
    page = await visit.page_of(visit.client.servers.list(with_series=True))
    sparks = {each.name: _chart("", each.series, ("", "", "cpu"), minutes=1) for each in page.items}
    # A small cluster leaves room for a chart of each server.
    lines = ("CPU", "accent", "cpu"), ("memory", "busy", "memory")
    charted = [each for each in page.items if each.connected] if len(page.items) <= _CHARTED_SERVERS else []
    charts = [_chart(each.name, each.series, *lines, minutes=1) for each in charted]
    return visit.show("servers.html", page=page, sparks=sparks, charts=charts)


@routes.get("/servers/{name}", needs="GetServer")
async def show_server(visit: Visit) -> web.Response:
    server = await visit.client.servers.get(visit.part("name"))
    samples = server.series
    charts = [
        _chart("CPU", samples, ("server", "accent", "cpu"), ("agent", "busy", "agent_cpu")),
        _chart("Memory", samples, ("server", "accent", "memory"), ("agent", "busy", "agent_memory")),
        _chart("Pool", samples, ("running", "accent", "running"), ("queued", "warn", "queued")),
    ]
    return visit.show("server.html", server=server, charts=charts)


@routes.post("/servers/{name}/drain", needs="DrainServer")
async def drain_server(visit: Visit) -> web.Response:
    server = await visit.client.servers.drain(visit.part("name"))
    return visit.done(f"Draining {server.name}.")


@routes.post("/servers/{name}/resume", needs="ResumeServer")
async def resume_server(visit: Visit) -> web.Response:
    server = await visit.client.servers.resume(visit.part("name"))
    return visit.done(f"Resumed {server.name}.")


@routes.post("/servers/{name}/promote", needs="PromoteServer")
async def promote_server(visit: Visit) -> web.Response:
    server = await visit.client.servers.promote(visit.part("name"))
    return visit.done(f"The scheduler role is now on {server.name}.")
