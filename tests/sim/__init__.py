"""A seeded, deterministic simulation of real schedulers and real agent cores, on virtual time."""
