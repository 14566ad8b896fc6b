"""The list of flows, and how one stands on each server."""

from aiohttp import web

from tickwell.console.visit import Routes, Visit

routes = Routes()


@routes.get("/flows", needs="ListFlows")
async def list_flows(visit: Visit) -> web.Response:
    return visit.show("flows.html", page=await visit.page_of(visit.client.flows.list()))


@routes.get("/flows/{name}", needs="GetFlow")
async def show_flow(visit: Visit) -> web.Response:
    return visit.show("flow.html", flow=await visit.client.flows.get(visit.part("name")))


@routes.post("/flows/{name}/delete", needs="DeleteFlow")
async def delete_flow(visit: Visit) -> web.Response:
    await visit.client.flows.delete(visit.part("name"))
    return visit.done(f"Deleted the flow {visit.part('name')}.", then="/flows")
