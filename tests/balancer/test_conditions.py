import random

import pytest

from tickwell.model import limits
from tickwell.model.conditions import parse
from tickwell.model.errors import InvalidArgument
from tickwell.model.health import health

VALUES = {"cpu": 85.0, "memory": 40.0, "running": 6.0, "pool_size": 8.0, "queued": 0.0, "connected": 1.0}


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("cpu > 80", True),
        ("cpu > 80 and\n  memory > 80", False),
        ("memory > 80 or not cpu <= 80", True),
        ("50 < cpu < 80", False),
        ("running / pool_size >= 0.75", True),
        ("cpu - 2 * memory > -1", True),
        ("connected", True),
        ("connected == false", False),
        ("connected == 0", False),
        ("true", True),
        ("running / queued > 1", None),
        ('gauge("depth") > 1', None),
        ('not gauge("depth") > 1', None),
        ('gauge("depth") > 1 or cpu > 80', True),
        ('gauge("depth") > 1 and cpu > 90', False),
        ('gauge("depth") > 1 and cpu > 80', None),
        ('not is_running("backup")', None),
    ],
)
def test_verdicts(text, verdict):
    assert parse(text, "when").evaluate(VALUES) is verdict


def test_a_gauges_name_is_taken_as_written():
    assert parse("gauge('queue  #1')\n  > 1", "when").evaluate({'gauge("queue  #1")': 2}) is True


def test_a_condition_lists_what_it_names():
    condition = parse(
        "is_running('backup') or is_running('ops/x') or in_calendar('trading') or avg(gauge('q'), 60) > 1",
        "when",
    )
    assert condition.jobs == {"default/backup", "ops/x"}
    assert condition.calendars == {"trading"}
    assert condition.evaluate({'avg(gauge("q"), 60)': 2}) is True


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("cpus > 80", "did you mean cpu?"),
        ("CPU > 80", "did you mean cpu?"),
        ("memroy > 80", "did you mean memory?"),
        ("guage('x') > 1", 'did you mean gauge("name")?'),
        ("zzz > 1", "use cpu, memory"),
        ("cpu", "compare it"),
        ("cpu and memory > 80", "compare it"),
        ("connected > 0", "is true or false"),
        ("is_running('a/b') + 1 > 0", "is true or false"),
        ("cpu > '80'", "without quotes"),
        ("cpu > 80%", "plain numbers"),
        ("cpu > 80 && running > 0", "write `and`"),
        ("cpu = 80", "compare with"),
        ("avg(cpu, 60s) > 80", "numbers of seconds"),
        ("avg(cpu) > 80", "avg(cpu, 60)"),
        ("avg(connected, 5) > 0", "cannot average"),
        ("avg(avg(cpu, 5), 5) > 0", "cannot average"),
        ("avg(cpu, 0) > 80", "from 1 to 300"),
        ("gauge(depth) > 1", 'gauge("name")'),
        ("is_running('a b')", "is not a name"),
        (r"gauge('\ud800') > 1", "is not a name"),
        ("cpu > 80  # hot\nor memory > 90", "has a comment"),
        ("cpu() > 1", "not a function"),
        ("  ", "is empty"),
        ("cpu > 9 ** 9 ** 9", "not allowed"),
        ("cpu > 1 << 99", "not allowed"),
        ("cpu.real > 1", "not allowed"),
        ("[x for x in cpu]", "not allowed"),
        ("cpu in (1, 2)", "not allowed"),
        ("print('x')", "unknown metric"),
        ("cpu > " + "9" * 400, "smaller"),
        ("(" * 400 + "cpu > 1" + ")" * 400, "cannot read"),
        ("-" * 900 + "cpu > 1", "simplify"),
        ("cpu > \0", "cannot read"),
    ],
    ids=lambda value: value[:30].replace("\0", ""),
)
def test_mistakes_are_refused_with_a_remedy(text, remedy):
    with pytest.raises(InvalidArgument) as raised:
        parse(text, "until")
    assert raised.value.field == "until"
    assert remedy in raised.value.message


@pytest.mark.parametrize(
    ("make", "edge"),
    [
        (lambda n: "cpu > 1".ljust(n), limits.CONDITION_LENGTH),
        (lambda n: "not " * (n - 1) + "connected", limits.CONDITION_DEPTH),
        (lambda n: f"gauge('{'g' * n}') > 1", limits.NAME_LENGTH),
        (lambda n: f"avg(cpu, {n}) > 1", limits.LOAD_SERIES_SECONDS),
    ],
)
def test_limits(make, edge):
    parse(make(edge), "when")
    with pytest.raises(InvalidArgument):
        parse(make(edge + 1), "when")


def test_agrees_with_python_where_every_value_is_known():
    rng = random.Random(4)

    def number(depth):
        if depth == 0 or rng.random() < 0.4:
            return rng.choice(["cpu", "memory", "running", str(rng.randrange(100))])
        return f"({number(depth - 1)} {rng.choice('+-*')} {number(depth - 1)})"

    def truth(depth):
        if depth == 0 or rng.random() < 0.3:
            return f"{number(2)} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {number(2)}"
        return (
            f"{rng.choice(['', 'not '])}({truth(depth - 1)} {rng.choice(['and', 'or'])} {truth(depth - 1)})"
        )

    for _ in range(300):
        text = truth(3)
        assert parse(text, "when").evaluate(VALUES) is eval(text, {}, VALUES), text


@pytest.mark.parametrize(
    ("cpu", "memory", "level"),
    [(25, 80, 5), (26, 0, 4), (51, 0, 3), (0, 81, 3), (81, 0, 2), (30, 91, 2), (91, 0, 1), (0, 96, 1)],
)
def test_health_is_the_worst_that_applies(cpu, memory, level):
    assert health(cpu, memory) == level
