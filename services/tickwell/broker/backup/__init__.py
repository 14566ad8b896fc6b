"""Backup and restore. docs/backup.md describes both, and the file."""
