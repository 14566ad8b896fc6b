"""docs/limits.md and model/limits.py say the same."""

import re
from datetime import datetime
from pathlib import Path

from tickwell.model import limits, times

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
ROW = re.compile(r"\| \S.* <!-- (\w+) --> \| (\S+) ?(\w*) \| \S.* \|")

SPANS = {"ms": 1, "second": 1000, "minute": times.MINUTE_MS, "hour": times.HOUR_MS, "day": times.DAY_MS}
# By the last word of a constant's name.
UNITS = {
    "BYTES": {"KiB": limits.KIB, "MiB": limits.MIB, "GiB": 1024 * limits.MIB},
    "MS": SPANS,
    "SECONDS": {unit: ms / 1000 for unit, ms in SPANS.items()},
    "LENGTH": {"character": 1},
    "DEPTH": {"level": 1},
    "GROWTH": {"time": 1},
}


def value_of(name, number, unit):
    if "-" in number:
        return datetime.fromisoformat(f"{number}T00:00Z").timestamp() * 1000
    units = UNITS.get(name.rpartition("_")[2], {"": 1})
    return int(number.replace(",", "")) * (units.get(unit) or units[unit.removesuffix("s")])


def test_the_table_has_every_limit_once_with_its_value():
    lines = [line for line in PAGE.read_text().splitlines() if re.match(r"\| [^*]", line)][2:]
    assert [line for line in lines if not ROW.fullmatch(line)] == []
    rows = [ROW.fullmatch(line).groups() for line in lines]
    constants = {name: value for name, value in vars(limits).items() if name.isupper()}
    del constants["KIB"], constants["MIB"]
    assert {row[0]: value_of(*row) for row in rows} == constants
    assert len(rows) == len(constants)
