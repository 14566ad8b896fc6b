"""Pure rules that the services and the clients share. Nothing here does I/O."""
