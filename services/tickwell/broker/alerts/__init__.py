"""Alerts: the `rules`, their `raising` as runs are archived, the `outbox`, and `sending` to `channels`."""

from tickwell.broker.alerts.sending import Alerts

__all__ = ["Alerts"]
