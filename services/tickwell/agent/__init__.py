"""The agent: one shared pool that runs what schedulers dispatch."""
