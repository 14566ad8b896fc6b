import sqlite3

import pytest

from tickwell import InvalidArgument, LimitExceeded, Map, handler
from tickwell.model import limits
from tickwell.testing import run_grid, run_grid_async, run_handler


@handler
async def pages_of(ctx):
    return Map(rows_of, range(ctx.params["pages"]))


@handler
def rows_of(ctx):
    return Map("invert", ((ctx.item, row) for row in range(3)))


@handler
def invert(ctx):
    assert (type(ctx.item), ctx.count) == (list, 3)
    return 2 // ctx.item[1]


@handler
def recurse(ctx):
    return Map(recurse, [0])


def oversized(ctx):
    return Map(invert, ["x" * limits.ITEM_BYTES])


def tally(ctx):
    return sum(result.value for result in ctx.results if result.ok and result.level == "invert")


def test_one_handler_with_its_log():
    def greet(ctx):
        ctx.log.info("attempt %s", ctx.attempt)
        return (ctx.job, ctx.params["who"])

    outcome = run_handler(greet, job="a/b", params={"who": "you"}, attempt=2)
    assert (outcome.value, outcome.log) == (["a/b", "you"], "attempt 2\n")


def test_what_would_fail_in_a_cluster_fails_here():
    with pytest.raises(KeyError):
        run_handler(pages_of)
    with pytest.raises(InvalidArgument, match="not JSON"):
        run_handler(lambda ctx: object())
    with pytest.raises(LimitExceeded):
        run_grid(recurse)
    with pytest.raises(InvalidArgument, match="item 0 of the Map"):
        run_grid(oversized)
    with pytest.raises(InvalidArgument, match="only a grid's tasks can map"):
        run_grid(tally, reduce=recurse)


def test_a_map_is_read_on_the_thread_of_its_handler():
    def from_a_cursor(ctx):
        return Map(invert, sqlite3.connect(":memory:").execute("VALUES (0, 1), (0, 2), (0, 3)"))

    assert run_grid(from_a_cursor, reduce=tally).value == 3


def test_a_grid_reduces_over_every_level_and_its_failures():
    outcome = run_grid(pages_of, reduce=tally, params={"pages": 4})
    assert (outcome.value, outcome.ok, len(outcome.results)) == (12, False, 1 + 4 + 12)
    assert {result.error.partition(":")[0] for result in outcome.results} == {"", "ZeroDivisionError"}


async def test_an_empty_map_still_reduces():
    outcome = await run_grid_async(pages_of, reduce=tally, params={"pages": 0})
    assert (outcome.value, outcome.ok) == (0, True)
