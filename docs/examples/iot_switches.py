"""Lamps that each switch on and off at times of their own: two jobs a lamp, and one handler for all."""

import sys
from collections.abc import Iterator
from typing import Any

from tickwell import Client, Context, handler


@handler
async def switch(ctx: Context) -> dict[str, Any]:
    # Publish to your device gateway here. ctx.run_id is the same in every retry, so it can drop repeats.
    ctx.log.info("turning lamp %s %s", ctx.params["device"], ctx.params["state"])
    return {"device": ctx.params["device"], "state": ctx.params["state"]}


def timetable(lamps: int) -> Iterator[dict[str, Any]]:
    for device in range(lamps):
        for state, hour in (("on", 18), ("off", 6)):
            yield {
                "app": "iot",
                "name": f"lamp-{device}-{state}",
                "cron": f"{device % 60} {hour} * * *",
                "handler": "switch",
                "params": {"device": device, "state": state},
                "tags": {"floor": str(device // 100)},
                "retries": 2,
                "start_deadline": "1h",  # any later, and the lamp is better left as it is
            }


if __name__ == "__main__":
    with Client() as tickwell:
        tickwell.apps.update("iot", timezone="Europe/Berlin", distribution="one")
        tickwell.jobs.put_many(timetable(lamps=int(sys.argv[1])))
        app = tickwell.apps.get("iot")
        print(f"{app.job_count} jobs in {len(app.sub_apps)} sub-apps")
        print(tickwell.jobs.run("iot/lamp-0-on").result())
