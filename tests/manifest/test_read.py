import json

import pytest

from tickwell.manifest.read import read_manifest
from tickwell.model import limits
from tickwell.model.codec import to_plain
from tickwell.model.errors import InvalidArgument, PermissionDenied

JOBS = [
    {"name": "a", "cron": "0,30 9 * * *", "handler": "h", "params": {"device": "007"}},
    {"name": "b", "every": "5s", "shell": "echo é", "retries": 3},
]
CSV = 'name,cron,every,handler,shell,params.device,retries\na,"0,30 9 * * *",,h,,007,\nb,,5s,,echo é,,3\n'
FILES = {
    "jobs.yaml": """# Ours.
jobs:
  - {name: a, cron: "0,30 9 * * *", handler: h, params: {device: "007"}}
---
- name: b
  every: 5
  shell: echo é
  retries: 3
---
""",
    "jobs.json": json.dumps({"apps": None, "jobs": JOBS}, indent=2),
    "array.json": json.dumps(JOBS),
    "jobs.jsonl": "\n\n".join(map(json.dumps, JOBS)),
    "jobs.CSV": CSV,
    "german.csv": "sep=;\nOur jobs;;\n;;\n Name ;CRON;Every;Handler;Shell;Params.device;Retries;\n"
    "a;0,30 9 * * *;;h;;007;;\n;;;\n# off;;5s\nb ;;5s;;echo é;;3,00;\n",
    "jobs.tsv": CSV.replace(",", "\t").replace("0\t30", "0,30"),
}


def jobs_in(text, name="", **options):
    manifest = read_manifest(text if isinstance(text, bytes) else text.encode(), name=name, **options)
    return to_plain(manifest.whole()).get("jobs", [])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_every_format_by_extension_and_by_content(tmp_path, name, encoding, newline):
    path = tmp_path / name
    path.write_text(FILES[name], encoding, newline=newline)
    assert to_plain(read_manifest(path).whole())["jobs"] == JOBS
    assert jobs_in(path.read_bytes()) == JOBS


def test_yaml_scalars_are_those_of_1_2_and_text_fields_keep_their_spelling():
    values = "{a: on, b: 12:30, c: 2027-12-24, d: 1.10, e: 007, f: 0x1F, g: True, h: 1e3, i: !!str 5}"
    [job] = jobs_in(f"- name: 007\n  handler: h\n  params: {values}\n  env: {values}")
    assert job["name"] == "007"
    assert list(job["params"].values()) == ["on", "12:30", "2027-12-24", 1.1, 7, 31, True, 1000.0, "5"]
    assert list(job["env"].values()) == [
        "on",
        "12:30",
        "2027-12-24",
        "1.10",
        "007",
        "0x1F",
        "True",
        "1e3",
        "5",
    ]
    assert jobs_in('{"name": "a", "handler": "h", "env": {"V": 1.10}}')[0]["env"] == {"V": "1.10"}


def test_yaml_merges():
    text = """
x-a: &a {handler: first, retries: 1}
x-b: &b {handler: second, priority: 2}
jobs:
  - {retries: 5, <<: [*a, *b], name: a}
"""
    assert jobs_in(text) == [{"name": "a", "handler": "first", "retries": 5, "priority": 2}]


def test_csv_cells():
    text = (
        "name,Second Delay,script.interpreter,script.source,"
        "params,params.a.b,ENV.HOME,servers,shards,alerts\n"
        'a,5,sh,"echo 1\r\necho 2\r\n","{""n"": 17}",007,/h,"x, y",[1],"{""notify"": [""c""]}"\n'
    )
    assert jobs_in(text) == [
        {
            "name": "a",
            "second_delay": "5s",
            "script": {"interpreter": "sh", "source": "echo 1\necho 2\n"},
            "params": {"n": 17, "a": {"b": "007"}},
            "env": {"HOME": "/h"},
            "servers": ["x", "y"],
            "shards": [1],
            "alerts": {"notify": ["c"]},
        }
    ]


def test_a_header_in_capitals_is_lowered_with_a_note():
    manifest = read_manifest(b"NAME,HANDLER,PARAMS.DEVICE,params.ID\na,h,1,2\n")
    assert manifest.whole().jobs[0].params == '{"device":"1","ID":"2"}'
    assert len(manifest.notes) == 1


def test_times_with_no_offset_take_the_jobs_zone_then_the_apps():
    text = """
jobs:
  - {name: a, app: here, handler: h, at: 2027-01-01T12:00:00, timezone: UTC}
  - {name: b, app: here, handler: h, at: 2027-01-01T12:00:00}
  - {name: c, app: stored, handler: h, at: 2027-01-01T12:00:00}
  - {name: d, app: stored, handler: h, at: 2027-01-01T12:00:00}
  - {name: e, app: other, handler: h, at: 2027-01-01T12:00:00Z}
apps:
  - {name: here, timezone: Europe/Berlin}
"""
    asked = []
    jobs = jobs_in(text, app_zone=lambda app: asked.append(app) or "Asia/Tokyo")
    assert [job["at"][11:13] for job in jobs] == ["12", "11", "03", "03", "12"]
    assert asked == ["stored"]


BOMB = "x-0: &n0 [aaaaaaaa]\n" + "".join(f"x-{n + 1}: &n{n + 1} [{f'*n{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("name", "text", "where", "words"),
    [
        ("f.yaml", "jobs:\n- name: a\n  handler: h\n  evry: 5\n", "4: jobs[0].evry", "'every'"),
        ("f.yaml", "jobs:\n- name: a\n- name: b\n  handler: h\n", "2: jobs[0].handler", "no action"),
        ("f.yaml", "name: a\nhttp:\n  method: GET\n  url: x\n", "4: jobs[0].http.url", "https://"),
        (
            "f.yaml",
            "- name: a\n  handler: h\n  at: 2027-01-01\n  start: 2027-02-01",
            "3: jobs[0].at",
            "before",
        ),
        ("f.yaml", "- name: a\n  name: b\n", "2", "twice"),
        ("f.yaml", "jobs: []\njobs: []\n", "2", "twice"),
        (
            "f.yaml",
            "- {name: a, handler: h}\n- {name: a, app: default, handler: h}",
            "2: jobs[1].name",
            "line 1",
        ),
        ("f.yaml", "- name: a\n  cron: */5 * * * *\n", "2", "in quotes"),
        ("f.yaml", "- name: a\n  shell: ! grep x\n", "2", "in quotes"),
        ("f.yaml", "- name: a\n  params: {{x}}\n", "2", "in quotes"),
        ("f.yaml", "jobs:\n\t- name: a\n", "2", "tabs"),
        ("f.yaml", "- name: é\n  shell: \x01\n", "2", "control"),
        ("f.yaml", "apps: []\njob: []\n", "2", "'jobs'"),
        ("f.yaml", "jobs:\n  a: {handler: h}\n", "2", "list"),
        ("f.yaml", "jobs:\n- 5\n", "2: jobs[0]", "mapping"),
        ("f.yaml", "x-a: &a [*a]\n", "1", "&a"),
        ("f.yaml", BOMB, "8", "aliases"),
        ("f.yaml", "[" * 300 + "]" * 300, "1", "deep"),
        ("f.yaml", "# Nothing.\n---\n", "1", "empty"),
        ("f.json", '{"jobs": [\n {\n  "name": "a",\n  "every": "soon"\n }\n]}', "4: jobs[0].every", "90s"),
        ("f.json", '{"jobs": [\n{"name": "a", "handler": "h"},\n]}', "3", "comma"),
        ("f.json", '{"jobs": [\n{"name": "a", "handler": "h"}', "2", "']'"),
        ("f.json", "[" * 100_000, "1", "deep"),
        ("f.jsonl", '{"name": "a", "handler": "h"}\n{"name": "a", "name": "b"}', "2", "twice"),
        ("f.jsonl", '{"name": "a", "handler": "h", "params": NaN}', "1: jobs[0].params", "finite"),
        ("f.csv", 'name,shell,every\na,"x\ny",5\nb,x,soon\n', "4: jobs[1].every", "90s"),
        ("f.csv", "name,shell,cron\na,x,0,30 9 * * *\n", "2", "double quotes"),
        ("f.csv", 'name,shell\na,"x\nb,y\n', "2", "double quotes"),
        ("f.csv", "title\nname,shell,evry\n", "2", "'every'"),
        ("f.csv", "name,shell,Shell\n", "1", "twice"),
        ("f.csv", "name,handler,params\na,h,{a: 1}\n", "2", "JSON"),
        ("f.csv", "name,handler,params,params.a\na,h,[1],2\n", "2", "another cell"),
        ("f.csv", "name,shell\n#N/A,x\n", "2", "formula"),
        ("f.csv", "title\n" * (limits.CSV_TITLE_LINES + 1) + CSV, "1", "header"),
        ("f.csv", b"name,shell\na,\xe9\n", "2", "UTF-8"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_errors_name_the_file_and_line(name, text, where, words):
    with pytest.raises(InvalidArgument) as refusal:
        jobs_in(text, name)
    assert refusal.value.field == f"{name}:{where}"
    assert words in refusal.value.message


def test_files_that_cannot_be_read(tmp_path):
    for name, words in [("absent.yaml", "No such file"), (".", "directory"), ("jobs.xlsx", "CSV")]:
        with pytest.raises(InvalidArgument, match=words):
            read_manifest(tmp_path / name)


def test_a_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MANIFEST_BYTES", limits.MIB)
    assert jobs_in(b"jobs: []".ljust(limits.MIB)) == []
    with pytest.raises(InvalidArgument, match="split"):
        jobs_in(b"jobs: []".ljust(limits.MIB + 1))


def test_pieces_keep_the_order_and_a_brokers_error_finds_its_line():
    text = "jobs:\n" + "".join(f"- name: j{n}\n  shell: x\n" for n in range(7500)) + "apps: [{name: a}]\n"
    manifest = read_manifest(text.encode(), name="f.yaml")
    pieces = list(manifest.pieces())
    assert [len(piece.apps) + len(piece.jobs) for piece in pieces] == [limits.BATCH_JOBS, 2501]
    assert [job.name for piece in pieces for job in piece.jobs] == [f"j{n}" for n in range(7500)]
    error = manifest.locate(PermissionDenied("not allowed", field="jobs[7012].shell"))
    assert isinstance(error, PermissionDenied)
    assert str(error) == "f.yaml:14027: jobs[7012].shell: not allowed"
    assert manifest.locate(InvalidArgument("bad", field="set")).field == "set"


def test_a_name_may_hold_its_app():
    [job] = read_manifest(b"name,shell\niot/lamp,true\n").whole().jobs
    assert (job.app, job.name) == ("iot", "lamp")
    with pytest.raises(InvalidArgument, match="give only one"):
        read_manifest(b"app,name,shell\nother,iot/lamp,true\n")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name,schedule\na,@daily", "use cron or every"),
        ("- {name: a, command: x}", "use shell"),
        ("- {name: a, next_time: x}", "remove it"),
        ("- {name: a, shell: 'login ${secret:key}'}", "give env a variable"),
    ],
)
def test_no_remedy_or_silence_leaves_a_job_that_does_something_else(text, said):
    with pytest.raises(InvalidArgument, match=said):
        read_manifest(text.encode())
