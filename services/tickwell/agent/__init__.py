"""The agent: one shared pool that runs the tasks of every job."""
