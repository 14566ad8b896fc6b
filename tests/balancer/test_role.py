from itertools import pairwise

from tickwell.broker.balancer.role import CALM_MS, PAUSES_MS, Candidate, Damper, heir, succession


def test_succession_goes_by_priority_then_health_then_name():
    candidates = [
        Candidate("d", 0, 5),
        Candidate("c", 0, 5),
        Candidate("a", 0, 2),
        Candidate("urgent", 1, 1),
        Candidate("loaded", 9, 5, strained=True),
    ]
    assert succession(candidates) == ["urgent", "c", "d", "a", "loaded"]


def test_the_heir_is_the_healthiest_spare_that_is_not_strained():
    loaded = Candidate("loaded", 9, 5, strained=True)
    assert heir([loaded, Candidate("a", 5, 3), Candidate("b", 0, 4), Candidate("no-agent")]) == "b"
    assert heir([loaded]) is None


def test_load_that_follows_the_role_moves_it_ever_more_rarely():
    damper, moves = Damper(), []
    for now in range(0, 3_600_000, 1000):
        if not damper.wait(now):
            damper.moved(now)
            moves.append(now)
    gaps = [later - earlier for earlier, later in pairwise(moves)]
    assert gaps == [*PAUSES_MS, *[PAUSES_MS[-1]] * 4]
    after_calm = moves[-1] + CALM_MS + 1
    damper.moved(after_calm)
    assert damper.wait(after_calm) == PAUSES_MS[0]
