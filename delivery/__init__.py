"""Sending: from a queued notification to a provider call and its recorded outcome."""
