import sys

from balancer.rig import HANDLERS
from harness import eventually
from tickwell.store import keys

# The real cap would take minutes at full speed to fill.
WITH_A_SMALL_JOURNAL = """
from tickwell.model import limits
limits.JOURNAL_BYTES = 32 * limits.KIB
from tickwell.scheduler import journal
journal.LEAST_SWEEP_GAP = 4 * limits.KIB
from tickwell.cli.main import main
main()
"""


def test_the_journal_is_truncated_with_no_broker_up_and_totals_outlive_the_gap(cluster):
    scheduler = cluster.scheduler(wait=False)
    scheduler.kill()
    scheduler.command[:3] = [sys.executable, "-c", WITH_A_SMALL_JOURNAL]
    scheduler.spawn()
    broker = cluster.broker()
    scheduler.ready()
    cluster.agent("s1", "--module", HANDLERS, env={"RIG_SERVER": "s1"})
    client = cluster.settle().client()
    for number in range(10):
        client.jobs.put(f"j{number}", handler="note", every="100ms", jitter="100ms", overlap="queue")
    eventually(lambda: client.jobs.stats("j0").total.successes)
    eventually(lambda: cluster.with_store(lambda store: store.range(keys.ARCHIVED)).items)
    broker.kill()

    async def entries_went_unarchived(store):
        archived = int((await store.range(keys.ARCHIVED)).items[0].value)
        oldest = (await store.range(keys.JOURNAL, keys.end_of(keys.JOURNAL), limit=1)).items[0]
        return keys.position_of(oldest.key) > archived + 100

    scheduler.wait_for("the journal is over its cap")
    eventually(lambda: cluster.with_store(entries_went_unarchived))

    broker.start()
    eventually(lambda: "HISTORY_GAP" in {problem.reason for problem in client.status().problems})
    client.jobs.pause("j0")

    def totals_agree():
        starts = (cluster.folder / "record-s1.jsonl").read_text().count('"default/j0"')
        assert client.jobs.stats("j0").total.successes == starts
        return True

    eventually(totals_agree)
