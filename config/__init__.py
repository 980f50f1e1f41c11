"""Settings, expressions, templates and the starter project."""
