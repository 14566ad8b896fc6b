"""The store of definitions, the role and the journal: etcd, or an embedded stand-in."""
