JOBS, EVERY_MS = 300, 1000


def test_a_rolling_restart_of_everything_is_invisible_in_the_runs(rig):
    rig.load("roll", JOBS, EVERY_MS)
    rig.await_starts(f"roll/j{JOBS - 1}", 1)
    rig.roll()
    audit = rig.audit("roll", JOBS, EVERY_MS)
    rig.client.apps.delete("roll", force=True)
    assert (audit.missing, audit.doubled, audit.mishaps) == (0, 0, [])
