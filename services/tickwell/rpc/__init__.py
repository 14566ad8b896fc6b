"""gRPC plumbing that the services share: channels, servers, access and telemetry."""
