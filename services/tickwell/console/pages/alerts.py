"""The alerts that were raised, and the channels that they go to. A channel's URL is never shown."""

import asyncio

from aiohttp import web

from tickwell.console.visit import SUGGESTIONS, Routes, Visit

routes = Routes()


@routes.get("/alerts", needs="ListAlerts")
async def list_alerts(visit: Visit) -> web.Response:
    page, channels, apps = await asyncio.gather(
        visit.page_for_app(visit.client.alerts.list(app=visit.query("app"), job=visit.query("job"))),
        visit.client.channels.list().page(SUGGESTIONS),
        visit.apps(),
    )
    return visit.show("alerts.html", page=page, channels=channels.items, apps=apps)


@routes.post("/channels/{name}/test", needs="TestAlert")
async def test_channel(visit: Visit) -> web.Response:
    name = visit.part("name")
    alert = await visit.client.alerts.test(name)
    if alert.delivered:
        return visit.done(f"The channel {name} took the test alert.")
    return visit.done(f"The channel {name} did not take the test alert: {alert.delivery_error}", tone="bad")
