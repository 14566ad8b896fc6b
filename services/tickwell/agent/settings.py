"""What flows and a drain have set on this agent."""

import logging

from tickwell.agent.pool import Pool
from tickwell.agent.task import Host
from tickwell.internal.v1.dispatch_pb2 import Gate
from tickwell.internal.v1.uplink_pb2 import Settings
from tickwell.model import limits

log = logging.getLogger(__name__)

LAPSE_SECONDS = 30


class Applied:
    def __init__(self, pool: Pool, host: Host, pool_size: int) -> None:
        self.settings = Settings()
        # Seconds since a broker spoke. They are counted, so that time spent frozen is not silence.
        self.silence = 0
        self._pool = pool
        self._host = host
        self._pool_size = pool_size
        self._logger = logging.getLogger("tickwell")
        self._own_level = self._logger.level
        host.log_level = self._own_task_level = min(logging.INFO, self._logger.getEffectiveLevel())

    def replace(self, settings: Settings) -> None:
        before, self.settings = self.settings, settings
        if settings.gate != before.gate:
            gated = settings.gate.drained or settings.gate.new_jobs
            log.info("%s", f"taking no new tasks: {settings.gate.reason}" if gated else "taking new tasks")
        if settings.log_level != before.log_level:
            level = logging.getLevelNamesMapping().get(settings.log_level.upper())
            self._logger.setLevel(level or self._own_level)
            self._host.log_level = level or self._own_task_level
        with self._pool:
            self._pool.core.configure(
                settings.gate, min(settings.pool_size or self._pool_size, limits.POOL_SIZE)
            )

    def age(self) -> None:
        """Called each second. Drops what flows have set once no broker is left to end them. A drain stays."""
        self.silence += 1
        settings, gate = self.settings, self.settings.gate
        if self.silence > LAPSE_SECONDS and (gate.new_jobs or settings.pool_size or settings.log_level):
            log.warning("no broker has spoken for %d s: dropping what flows have set", LAPSE_SECONDS)
            self.replace(Settings(gate=Gate(drained=True, reason=gate.reason) if gate.drained else None))
