"""Deciding: from a Kafka record to notifications in the trail and on the queues."""
