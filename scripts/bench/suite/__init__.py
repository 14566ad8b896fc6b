"""The workloads of scripts/bench/run."""
