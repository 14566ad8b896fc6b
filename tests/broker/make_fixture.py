"""Makes the files in fixtures/ for the current format. See scripts/make-fixture."""

import sys
import tarfile
import tempfile
from pathlib import Path

from broker.parts import Api
from harness import Cluster, eventually
from tickwell.store.cluster import FORMAT

MANIFEST = {
    "apps": [{"name": "shop", "timezone": "Europe/Berlin", "max_jobs": 100}],
    "channels": [{"name": "oncall", "url": "http://localhost:9/"}],
    "calendars": [{"name": "weekdays", "weekdays": ["mon", "tue", "wed", "thu", "fri"]}],
    "jobs": [
        {"app": "shop", "name": "nightly", "cron": "0 3 * * *", "calendar": "weekdays", "shell": "true"},
        {"app": "shop", "name": "finished", "at": "2020-01-01T00:00:00Z", "shell": "true"},
        {"app": "shop", "name": "manual", "shell": "echo hello", "alerts": {"notify": ["oncall"]}},
    ],
    "flows": [{"name": "guard", "when": "cpu > 1000", "then": {"new_jobs": "queue"}}],
}


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    folder = Path(__file__).parent / "fixtures"
    folder.mkdir(exist_ok=True)
    backup, home = folder / f"format-{FORMAT}.backup", folder / f"format-{FORMAT}-home.tar.xz"
    if backup.exists():
        sys.exit(
            f"{backup} exists. Once released it must stay as it is; until then, delete it to make it again"
        )
    with tempfile.TemporaryDirectory() as scratch, Cluster(scratch) as cluster:
        server = cluster.up()
        api = Api(cluster)
        api.apply(MANIFEST, set="fixture")
        # A second zone and second days, so that the earlier ones are stored too.
        api.UpdateApp(app={"name": "shop", "timezone": "Europe/Paris"})
        api.apply({"calendars": [{**MANIFEST["calendars"][0], "exclude": ["2030-01-01"]}]})
        api.TriggerJob(job="shop/manual")
        for name in ("shop/manual", "shop/finished"):
            eventually(lambda name=name: api.GetJobStats(job=name).total.successes == 1)
        backup.write_bytes(api.backup())
        server.stop()
        with tarfile.open(home, "w:xz") as archive:
            for name in ("history.db", "store.db", "token"):
                archive.add(cluster.home / name, name, filter=anonymous)


if __name__ == "__main__":
    main()
