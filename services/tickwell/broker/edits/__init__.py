"""The decisions behind every write of a definition. They read a draft, stage in it, and do no I/O."""
