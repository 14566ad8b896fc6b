"""Flows' activations. Only the newest are kept."""

from sqlalchemy import Connection, select

from tickwell.broker.history import schema
from tickwell.broker.history.database import trim
from tickwell.model import limits
from tickwell.model.times import timestamp_ms
from tickwell.v1.flow_pb2 import Activation


def put_activation(conn: Connection, flow: str, activation: Activation) -> None:
    """One that is known already is replaced only by its end, whatever order they come in."""
    table = schema.activations
    key = {"flow": flow, "server": activation.server, "started": timestamp_ms(activation.started_at)}
    same = [table.c[name] == value for name, value in key.items()]
    if conn.scalar(select(table.c.id).where(*same)) is None:
        conn.execute(table.insert().values(**key, activation=activation.SerializeToString()))
        trim(conn, table, limits.ACTIVATIONS)
    elif activation.HasField("ended_at"):
        conn.execute(table.update().where(*same).values(activation=activation.SerializeToString()))


def read_activations(conn: Connection, flow: str, limit: int) -> list[Activation]:
    table = schema.activations.c
    query = select(table.activation).where(table.flow == flow).order_by(table.started.desc()).limit(limit)
    return [Activation.FromString(data) for data in conn.scalars(query)]
