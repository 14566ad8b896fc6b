"""Definitions in files: `read` takes YAML, JSON, JSON Lines and CSV, `write` exports, `crontab` imports."""
