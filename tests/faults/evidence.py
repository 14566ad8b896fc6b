"""What a run of scripts/chaos leaves in its folder, which is all that the audit reads.

plan.json       the load
record-*.jsonl  a line for every start, written by the handler itself
steps-*.jsonl   the same for the jobs that have several tasks
history.npy     every row of history
marks.jsonl     the journal's position and its time, as history reached them
totals.json     the counters of some jobs, as `job stats` gives them
faults.jsonl    every fault
troubles.txt    what the driver saw go wrong
*.log           the services' logs
"""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass

import numpy as np
import orjson
import psycopg
import sqlalchemy

from tickwell.broker.history import rows, schema
from tickwell.broker.history.search import read_blocks
from tickwell.broker.history.view import Views
from tickwell.model.times import format_time

APP = "chaos"
# The columns of history.npy. JOB and SERVER are the numbers in their names, or -1.
JOB, AT, STATE, COUNT, SERVER, POSITION = range(6)

# Only the last may skip an occurrence. The others must run every one, however long an outage lasts.
KINDS = [
    {"overlap": "queue"},
    {"overlap": "allow", "distribution": "one"},
    {"overlap": "queue", "distribution": "one", "selection": "hash"},
    {"overlap": "skip", "distribution": "one"},
]
LINGERING = 25  # one job in so many
FANNING = 100  # likewise
FAN = {
    "prepare": "before",
    "handler": "shard",
    "shards": [1, 2],
    "reduce": "after",
    "retries": 20,
    "retry_delay": "100ms",
    "overlap": "allow",
}


@dataclass(frozen=True)
class Plan:
    """Jobs j0, j1 and so on, spread evenly over their period, with `turns` occurrences each."""

    seed: int
    jobs: int
    every: int
    first: int
    turns: int

    @property
    def end(self):
        return self.first + self.turns * self.every

    def start_of(self, job):
        return self.first + self.every * job // self.jobs

    def may_skip(self, job):
        return job % len(KINDS) == len(KINDS) - 1

    def fans(self, job):
        return job % FANNING == 1

    def definitions(self):
        for job in range(self.jobs):
            yield {
                "app": APP,
                "name": f"j{job}",
                "handler": "note" if job % LINGERING else "linger",
                "every": f"{self.every}ms",
                "start": format_time(self.start_of(job)),
                "end": format_time(self.end - 1),
                "catch_up": {"window": "1h"},
                **(FAN if self.fans(job) else KINDS[job % len(KINDS)]),
            }

    def save(self, folder):
        (folder / "plan.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder):
        return cls(**json.loads((folder / "plan.json").read_text()))


def read_history(url):
    """Straight from the database, since paging through millions of runs would take minutes."""
    engine = sqlalchemy.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"),
        isolation_level="REPEATABLE READ",
        poolclass=sqlalchemy.NullPool,
    )
    with engine.connect() as conn:
        view = Views().at(conn)
        names = dict(conn.execute(sqlalchemy.select(schema.names)).all())
        jobs = np.full(max(names, default=0) + 2, -1)
        jobs[list(names)] = [_job_number(name) for name in names.values()]
        labels = (view.labels.get(label, "") for label in range(view.state.labels + 1))
        servers = np.array([int(label[1:]) if label[1:].isdigit() else -1 for label in labels])

        def columns(some):
            table = some.table
            job, server = jobs.take(table[rows.UID], mode="clip"), servers[table[rows.SERVER]]
            return np.stack([job, *table[[rows.AT, rows.STATE, rows.COUNT]], server, table[rows.POSITION]])

        pieces = [columns(view.tail)]
        for start in range(0, view.blocks.shape[1], 64):
            pieces += map(columns, read_blocks(conn, view.blocks[:, start : start + 64]))
    return np.concatenate(pieces, axis=1)


@contextmanager
def marking(url, folder):
    """Notes when entries were written, since a lost run's row does not say when it was given up."""
    done = threading.Event()

    def mark():
        while not done.wait(0.25):
            with suppress(psycopg.Error), psycopg.connect(url, autocommit=True) as conn:
                while not done.wait(0.25):
                    row = conn.execute(f"SELECT position, time FROM {schema.state.name}").fetchone()
                    with (folder / "marks.jsonl").open("a") as file:
                        file.write(json.dumps(row) + "\n")

    threading.Thread(target=mark, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def read_starts(folder):
    """The handlers' record, as the columns job, due time, server and starting time."""
    pieces = [np.zeros((0, 4), np.int64)]
    for path in folder.glob("record-*.jsonl"):
        with path.open("rb") as file:
            while lines := file.readlines(1 << 22):
                table = [
                    (_job_number(job), at, int(server[1:]), int(time * 1000))
                    for job, _, at, server, _, time, _ in _parsed(lines)
                ]
                pieces.append(np.array(table, np.int64).reshape(-1, 4))
    return np.concatenate(pieces).T


def read_steps(folder):
    """By job and due time: the attempt, the step and what it was given, for each start."""
    steps = defaultdict(list)
    for path in folder.glob("steps-*.jsonl"):
        for job, at, *step in _parsed(path.read_bytes().splitlines(keepends=True)):
            steps[_job_number(job), at].append(step)
    return steps


def _parsed(lines):
    # A kill can cut a write short. The next line then follows on, and the task ends as lost.
    return (orjson.loads(line[line.rfind(b'["') :]) for line in lines if line.endswith(b"\n"))


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []


def _job_number(name):
    return int(name.removeprefix(f"{APP}/j"))
