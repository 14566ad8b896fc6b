"""The backup file, and the uids that its jobs take. No store."""

import pytest

from broker.parts import ADMIN, job, refused
from tickwell.broker.backup import file
from tickwell.broker.backup.contents import Contents, Renumbering
from tickwell.broker.edits import jobs
from tickwell.internal.v1.backup_pb2 import BackupPart
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model import limits
from tickwell.store import keys

PARTS = [BackupPart(summary={"generation": "g", "next_uid": 9}), BackupPart(keys=["k"], values=[b"v"])]


def encode(parts):
    encoder = file.Encoder()
    return b"".join([encoder.header(), *map(encoder.part, parts), encoder.trailer()])


def decode(data, step=1000):
    decoder = file.Decoder()
    parts = [part for at in range(0, len(data), step) for part in decoder.feed(data[at : at + step])]
    decoder.finish()
    return parts


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_a_file_reads_back_in_pieces_of_any_size(step):
    assert decode(encode(PARTS), step) == PARTS


def test_a_file_cut_or_altered_anywhere_is_refused():
    data = encode(PARTS)
    for at in range(1, len(data)):
        with refused("BACKUP_DAMAGED"):
            decode(data[:at])
    for at in range(len(file.MAGIC) + 4, len(data)):
        with refused("BACKUP_DAMAGED"):
            decode(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    with refused("BACKUP_DAMAGED"):
        decode(data + b"\0")


def test_a_foreign_newer_or_oversized_file_is_refused(monkeypatch):
    for data in (b"", b"jobs: []\n"):
        with refused("NOT_A_BACKUP"):
            decode(data)
    with refused("NEWER_FORMAT"):
        decode(file.MAGIC + (file.FORMAT + 1).to_bytes(4))
    with refused("NEWER_FORMAT"):
        Contents().add(BackupPart(summary={"format": 99}))
    with refused("BACKUP_DAMAGED"):
        Contents().add(BackupPart(keys=[keys.ROLE], values=[b""]))
    with refused("BACKUP_DAMAGED"):
        decode(encode([BackupPart(values=[bytes(file.PART_BYTES)])]))
    monkeypatch.setattr(limits, "BACKUP_BYTES", sum(part.ByteSize() for part in PARTS) - 1)
    with refused("BACKUP_TOO_LARGE"):
        decode(encode(PARTS))


@pytest.mark.parametrize(("same_generation", "deleted_takes"), [(False, 9), (True, 2)])
def test_a_job_keeps_a_uid_that_history_may_know_only_if_it_is_its_own(desk, same_generation, deleted_takes):
    here = desk.do(jobs.put_job, job("a/here"), ADMIN)[1]
    saved = {"a/here": here, "a/deleted": StoredJob(uid=2), "a/unknown": StoredJob(uid=5)}
    contents = Contents()
    contents.add(PARTS[0])
    contents.add(
        BackupPart(
            keys=[keys.JOBS + key for key in saved],
            values=[stored.SerializeToString() for stored in saved.values()],
            totals={"uid": [2, 7], "successes": [4, 4], "failures": [0, 0], "others": [0, 0]},
            open={"uid": [1, 5], "at": [10, 10], "seq": [0, 0]},
        )
    )
    numbers = Renumbering(contents, 4, same_generation)
    list(numbers.decide(desk.catalog))
    assert numbers.uids == {1: 1, 2: deleted_takes, 5: 5} and numbers.next_uid > max(deleted_takes, 8)
    assert (numbers.totals().uid, numbers.totals().successes) == ([deleted_takes], [4])
    assert list(numbers.unfinished()) == [(5, 10, 0)]
