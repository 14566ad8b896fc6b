"""Turns the columns of a Dispatch into tasks."""

from tickwell.agent.task import Host, Spec, Task
from tickwell.internal.v1 import dispatch_pb2 as pb

CACHED_SPECS = 4096


class Intake:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._specs: dict[tuple[bytes, str], Spec] = {}
        # The pieces that have come for a reducer whose Dispatch has not.
        self.feeds: dict[int, list[pb.Feed]] = {}

    def feed(self, piece: pb.Feed) -> None:
        if piece.first:
            self.feeds.pop(piece.number, None)
        self.feeds.setdefault(piece.number, []).append(piece)

    def tasks(self, dispatch: pb.Dispatch) -> list[Task]:
        # A slice copies a column in one call; iterating over it makes a call for each row.
        encoded, choices = dispatch.specs[:], dispatch.spec[:]
        specs = [self._spec(spec, "") for spec in encoded]
        columns = (dispatch.job[:], dispatch.params[:], dispatch.uid[:], dispatch.at[:])
        tasks = list(map(Task, dispatch.number[:], map(specs.__getitem__, choices), *columns))
        for detail in dispatch.details[:]:
            row = detail.row
            task = tasks[row]
            task.detail = detail
            if handler := detail.handler:
                task.spec = self._spec(encoded[choices[row]], handler)
            if self.feeds and detail.fed:
                task.feeds = self.feeds.pop(task.number, ())
        if dispatch.background:
            for task in tasks:
                task.background = True
        return tasks

    def _spec(self, encoded: bytes, handler: str) -> Spec:
        spec = self._specs.get((encoded, handler))
        if spec is None:
            if len(self._specs) >= CACHED_SPECS:
                self._specs.clear()
            spec = self._specs[encoded, handler] = Spec(self._host, encoded, handler)
        return spec
