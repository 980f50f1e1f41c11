"""Stand-ins for the providers, which the real adapters call over real sockets."""
