"""What an agent is sent, from a core that is stepped by hand."""

from functools import partial

import pytest

from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model.codec import from_plain
from tickwell.scheduler import reports
from tickwell.scheduler.catalog import Catalog
from tickwell.scheduler.core import Core
from tickwell.scheduler.fleet import Link
from tickwell.scheduler.ledger import Ledger
from tickwell.store import keys
from tickwell.store.base import Item
from tickwell.v1.job_pb2 import Job

NOW = 1_800_000_000_000


def dispatched(jobs):
    """The catalog, and the dispatches of the step in which all the jobs fall due."""
    catalog = Catalog()
    for uid, fields in enumerate(jobs, 1):
        job = from_plain(Job, {"app": "a", "name": f"j{uid}", "every": "1s"} | fields)
        stored = StoredJob(uid=uid, job=job, effective_at=NOW, anchor=NOW)
        catalog.apply([Item(f"{keys.JOBS}{job.app}/{job.name}", stored.SerializeToString(), 1)])
    catalog.work(10_000)
    core = Core(Ledger(catalog), "s1", "generation", 1, NOW, 0)
    hello = pb.Hello(name="s1", incarnation="one", handlers=["work"], allow=["shell", "http"])
    link, report = Link(hello, frozenset(), None, None), pb.Report(epoch=1, status={"capacity": 1000})
    core.step(
        NOW, 0, [partial(reports.attach, link=link), partial(reports.take_report, link=link, report=report)]
    )
    return catalog, [message.dispatch for _, message in core.step(NOW + 1000, 1000, []).messages]


def test_many_apps_and_priorities_share_one_message_with_the_urgent_first():
    jobs = [{"app": f"a{n % 5}", "priority": n, "handler": "work"} for n in range(50)]
    _, [dispatch] = dispatched(jobs)
    for app in range(5):
        assert [uid - 1 for uid in dispatch.uid if (uid - 1) % 5 == app] == list(range(45 + app, -1, -5))


@pytest.mark.parametrize("shared", [{"timeout": "5s"}, {"shards": [1]}], ids=["one task", "shards"])
@pytest.mark.parametrize(
    ("level", "action"),
    [
        ("shell", lambda n: {"shell": f"backup {n}", "env": {"N": n}, "cwd": f"/srv/{n}"}),
        ("script", lambda n: {"script": {"interpreter": "sh", "source": f"backup {n}"}}),
        ("http", lambda n: {"http": {"url": f"http://localhost/{n}", "headers": {"N": n}}}),
    ],
)
def test_jobs_that_differ_in_their_action_share_a_policy_and_are_sent_whole(level, action, shared):
    jobs = [action(n) | shared for n in "12"]
    catalog, [dispatch] = dispatched(jobs)
    assert catalog.jobs[1].policy is catalog.jobs[2].policy
    assert catalog.jobs[1].policy.level == level
    sent = [Job.FromString(dispatch.specs[index]) for index in dispatch.spec]
    assert sent == [from_plain(Job, {"app": "a"} | job) for job in jobs]
