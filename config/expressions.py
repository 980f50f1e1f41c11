"""Expressions in the configuration: `when`, `to` and the mappings of a source."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from .budget import BUDGET
from .jinja import EvaluationError, Null, Sandbox, check_variables, compiled, explain_failure, is_null

_SANDBOX = Sandbox(undefined=Null)


class Expression:
    def __init__(self, key: str | None, source: object, variables: tuple[str, ...]) -> None:
        if not isinstance(source, str):
            raise ValueError("should be an expression in a string, without {{ }}")
        self.key = key
        self.source = source
        self._evaluate = compiled(partial(_SANDBOX.compile_expression, undefined_to_none=False), source)
        try:
            self.reads = check_variables(_SANDBOX, "{{ " + source + " }}", variables)
        except ValueError as error:
            raise ValueError(f"{error}; text needs quotes of its own, as in \"'text'\"") from None

    def __call__(self, context: Mapping[str, object], *, required: bool = False) -> Any:
        """The value, or None for a missing one unless it is required. Raises EvaluationError."""
        BUDGET.renew()
        try:
            value = self._evaluate(context)
            if not is_null(value):
                return list(value) if isinstance(value, Iterator | tuple) else value  # filters are lazy
            if required:
                str(value)  # a missing value raises here, naming itself
        except Exception as error:
            raise EvaluationError(f"{self.key}: {explain_failure(error, self.source, context)}") from None
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.source == other.source

    def __hash__(self) -> int:
        return hash(self.source)


def _over(*variables: str) -> PlainValidator:
    return PlainValidator(lambda source, info: Expression(info.field_name, source, variables))


_AS_TEXT = WithJsonSchema({"type": "string", "description": "A Jinja expression, without {{ }}."})

RecordExpression = Annotated[Expression, _over("value", "key", "headers", "topic"), _AS_TEXT]
EventExpression = Annotated[Expression, _over("data", "event"), _AS_TEXT]
RecipientExpression = Annotated[Expression, _over("data", "event", "recipient"), _AS_TEXT]
