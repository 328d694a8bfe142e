"""Which workers are alive. Only the database's clock counts, as machines' clocks differ."""

import sqlalchemy as sa

from service.db.engine import insert_or
from service.db.tables import workers


class Heartbeats:
    def __init__(self, engine: sa.Engine, patience_seconds: float) -> None:
        self._engine, self._patience = engine, patience_seconds

    def beat(self, worker_id: str) -> None:
        now = {"seen_at": sa.func.now()}
        with self._engine.begin() as connection:
            insert = insert_or(connection, workers).values(id=worker_id, **now)
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=now))

    def alive(self) -> dict[str, bool]:
        """For each known worker, whether it was heard of lately."""
        with self._engine.connect() as connection:
            rows = connection.execute(sa.select(workers, sa.func.now())).all()
        return {name: (now - seen).total_seconds() <= self._patience for name, seen, now in rows}

    def forget(self, worker_id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(workers.delete().where(workers.c.id == worker_id))
