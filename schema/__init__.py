"""The contracts: events, notifications, states, ids and tables."""
