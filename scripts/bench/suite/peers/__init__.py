"""Other schedulers under the same measure. All but `drive` run outside Tickwell's environment."""
