"""The tickwell command."""
