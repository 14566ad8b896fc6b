"""Celery with RedBeat: one beat, and one worker without results, events, gossip or a pool's hand-over."""

import os
import sys

import protocol
from celery import Celery, schedules, signals
from redbeat import RedBeatSchedulerEntry

URL = f"redis://127.0.0.1:{os.environ['REDIS_PORT']}/0"
app = Celery("bench", broker=URL)
app.conf.update(
    redbeat_redis_url=URL,
    redbeat_lock_timeout=600,  # longer than the longest tick
    beat_max_loop_interval=0.1,
    task_ignore_result=True,
    worker_prefetch_multiplier=256,
    worker_enable_remote_control=False,
    timezone="UTC",
)


@app.task(name="note")
def note(job):
    protocol.note(job)


class NewEntry(RedBeatSchedulerEntry):
    """RedBeat files an entry too late if its last run is in the future, which here sets the phase."""

    @property
    def score(self):
        return int((self.last_run_at + self.schedule.run_every).timestamp())


def create(number, first, every, _):
    schedule = schedules.schedule(every, app=app)
    NewEntry(str(number), "note", schedule, [number], last_run_at=first - every, app=app).save()


if sys.argv[1] == "worker":
    protocol.keep_record()
    signals.worker_ready.connect(lambda **_: print("ready", file=sys.__stdout__, flush=True), weak=False)
    app.worker_main(["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"])
else:
    protocol.load(create)
    app.start(["beat", "--scheduler=redbeat.RedBeatScheduler"])
