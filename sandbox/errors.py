"""The sandbox's one error."""


class SandboxError(Exception):
    """The sandbox cannot do what was asked. The message is one line, fit to show."""
