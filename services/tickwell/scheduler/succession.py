"""Who should hold the role. Pure."""

from collections.abc import Collection, Iterable, Sequence

from tickwell.internal.v1.stored_pb2 import Handover, Member


def line_up(members: Iterable[Member], preferred: Sequence[str], drained: Collection[str]) -> list[Member]:
    """The ready schedulers, best first. A drained one comes last, since any holder is better than none."""
    places = {name: place for place, name in enumerate(preferred)}
    return sorted(
        (member for member in members if member.ready),
        key=lambda m: (m.name in drained, places.get(m.name, len(places)), -m.priority, m.name),
    )


def successor(
    line: Sequence[Member], me: str, epoch: int, asked: Handover, drained: Collection[str], *, stopping: bool
) -> Member | None:
    """The spare that the holder should pass the role to now, if any."""
    spares = [member for member in line if member.name != me]
    for member in spares:
        if asked.epoch == epoch and asked.to == member.name:
            return member
    if spares and (stopping or (me in drained and spares[0].name not in drained)):
        return spares[0]
    return None
