"""The broker: the public API, the server directory, flows, history and alerts."""
