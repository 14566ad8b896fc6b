"""The scheduler: the role, timers, the life of a run, placement and the journal."""
