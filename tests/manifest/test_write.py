import json
import random

import pytest
import yaml

from tickwell.manifest.read import read_manifest
from tickwell.manifest.write import write_json, write_yaml
from tickwell.model.codec import from_plain, to_plain
from tickwell.v1.cluster_pb2 import Manifest

TRICKY = [
    *("on", "No", "null", "~", "007", "1e3", "0x1F", "12:30", "2027-12-24", "1_000", ".inf", "5s", "<<", "="),
    *(
        "a",
        "b c",
        " ",
        "\t",
        "\n",
        "\n\n",
        "\r",
        "a\nb",
        "#",
        ": ",
        "- ",
        "---",
        "'",
        '"',
        "\\",
        "*",
        "&",
        "|",
    ),
    *(
        "{",
        "]",
        ",",
        "é",
        "\x7f",
        "\x85",
        "\xa0",
        "\u2028",
        "\ufeff",
        "\uffff",
        "\x1b",
        "\U0001f600",
        "k" * 1100,
    ),
]


def random_text(rng):
    return "".join(rng.choices(TRICKY, k=rng.choice([0, 1, 1, 2, 5])))


def random_json(rng, depth=2):
    if depth and rng.random() < 0.6:
        items = {random_text(rng): random_json(rng, depth - 1) for _ in range(rng.randrange(4))}
        return rng.choice([items, list(items.values())])
    return rng.choice([random_text(rng), 17, -(2**70), 1.0, 1e300, -1e-9, True, None])


def random_manifest(rng):
    jobs = [
        {
            "name": rng.choice(["j", "0", "1e"]) + str(number),
            "description": random_text(rng),
            "script": {
                "interpreter": "sh",
                "source": f"x{random_text(rng)}y" + rng.choice(["", "\n", "\n\n"]),
            },
            "params": random_json(rng),
            "shards": [random_json(rng)],
            "env": {"Y": random_text(rng)},
            "at": "2027-01-01T00:00:00.125Z",
            "catch_up": {},
            "paused": rng.choice([None, True, False]),
            "alerts": {"on": ["failure"]},
        }
        for number in range(400)
    ]
    others = {
        "apps": [{"name": "a", "auto_scale": False}],
        "channels": [{"name": "c", "url": "${secret:hook}"}],
        "calendars": [{"name": "d", "exclude": ["2027-12-24"]}],
        "flows": [{"name": "f", "when": "cpu > 80", "for": "10s", "then": {"new_jobs": "queue"}}],
    }
    return from_plain(Manifest, others | {"jobs": jobs})


@pytest.mark.parametrize("write", [write_yaml, write_json])
def test_what_is_written_reads_back_exactly(write):
    manifest = random_manifest(random.Random(1))
    assert read_manifest("".join(write([manifest])).encode()).whole() == manifest
    assert read_manifest("".join(write([])).encode()).whole() == Manifest()


def test_other_readers_agree_on_the_text():
    manifest = Manifest(jobs=[{"name": "a", "description": text, "alerts": {"on": [1]}} for text in TRICKY])
    assert yaml.safe_load("".join(write_yaml([manifest]))) == to_plain(manifest)
    assert json.loads("".join(write_json([manifest]))) == to_plain(manifest)


def test_yaml_is_laid_out_for_people_and_leaves_out_what_the_server_added():
    first = Manifest(jobs=[{"name": "a", "cron": "0 9 * * *", "etag": "1", "sub_app": "x"}])
    second = Manifest(jobs=[{"name": "b", "script": {"interpreter": "sh", "source": "one\n  two\n"}}])
    assert "".join(write_yaml([first, second])).splitlines() == [
        "jobs:",
        "  - name: a",
        '    cron: "0 9 * * *"',
        "  - name: b",
        "    script:",
        "      interpreter: sh",
        "      source: |",
        "        one",
        "          two",
    ]
