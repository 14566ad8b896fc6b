"""The directory of servers, the flows that act on their load, and the steering of the role."""

from tickwell.broker.balancer.directory import Directory

__all__ = ["Directory"]
