"""What auditors and regulators ask for: reports, exports, retention, legal holds and erasure."""
