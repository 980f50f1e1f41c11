"""The `postbell` command: it wires the roles together."""
