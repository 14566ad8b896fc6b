import pytest

from sim.storm import Storm
from sim.world import simulate


def storm(seed):
    return simulate(lambda world: Storm(world).run(), seed)


@pytest.mark.parametrize("seed", range(200))
def test_the_guarantees_hold_under_faults(seed):
    """`scripts/simulate SEED` replays a failure, with the schedulers' logs."""
    assert storm(seed).records


def test_a_seed_replays_exactly():
    assert storm(7).entries == storm(7).entries != storm(8).entries
