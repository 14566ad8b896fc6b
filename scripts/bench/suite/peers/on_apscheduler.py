"""APScheduler 3, with async jobs on uvloop. It neither drops nor merges late runs."""

import asyncio
import sys
from datetime import UTC
from functools import cache

import protocol
import sqlalchemy
import uvloop
from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger


async def note(job):
    protocol.note(job)


def sqlite_store():
    engine = sqlalchemy.create_engine("sqlite:///jobs.db")

    @sqlalchemy.event.listens_for(engine, "connect")
    def tune(connection, _):
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-200000"
        )

    return SQLAlchemyJobStore(engine=engine)


@cache
def cron_trigger(cron):
    second, minute, hour, day, *_ = cron.split()
    return CronTrigger(second=second, minute=minute, hour=hour, day=day, timezone=UTC)


async def main(peer):
    scheduler = AsyncIOScheduler(
        jobstores={"default": sqlite_store() if peer.endswith("sqlite") else MemoryJobStore()},
        job_defaults={"misfire_grace_time": None, "coalesce": False},
        timezone=UTC,
    )

    def create(number, first, every, cron):
        if cron:
            trigger = cron_trigger(cron)
        else:
            trigger = IntervalTrigger(seconds=every.total_seconds(), start_date=first, timezone=UTC)
        # Ids in order, so that the memory store appends to its sorted list.
        scheduler.add_job(note, trigger, [number], id=f"{number:07}")

    protocol.keep_record()
    scheduler.start(paused=True)
    protocol.load(create)
    scheduler.resume()
    await asyncio.Event().wait()


uvloop.run(main(sys.argv[1]))
