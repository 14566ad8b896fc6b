"""The broker's gRPC servicers, one module for each noun."""
