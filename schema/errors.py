"""Errors that are shown to users as they are, without a traceback."""

from collections.abc import Iterable, Iterator

from pydantic import ValidationError

Location = tuple[str | int, ...]


class PostbellError(Exception):
    """Its message names the cause, and holds no secret."""


def dotted(location: Iterable[str | int]) -> str:
    """('rules', 0, 'when') as rules[0].when."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")


def problems(error: ValidationError) -> Iterator[tuple[Location, str]]:
    """Each field that failed, with a cause that does not quote the input."""
    for problem in error.errors(include_input=False, include_url=False):
        cause = _PLAIN_CAUSES.get(problem["type"], problem["msg"])
        yield problem["loc"], cause.removeprefix("Value error, ").replace("Input should", "should")


def summary(error: ValidationError) -> str:
    return "; ".join(f"{dotted(where)}: {cause}" if where else cause for where, cause in problems(error))


UNKNOWN_KEY = "unknown key"
_PLAIN_CAUSES = {
    "missing": "is required",
    "extra_forbidden": UNKNOWN_KEY,
    "model_type": "should be a set of keys and values",
    "dict_type": "should be a set of keys and values",
    "string_unicode": "is not valid Unicode",
}


class InvalidField(PostbellError):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field, self.cause = field, cause
