"""Field types that events, recipients and settings share."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, StringConstraints, TypeAdapter

MAX_ID_LENGTH = 256


def id_text(value: object) -> object:
    """Numeric ids equal their strings: 7, 7.0 and "7" are one id."""
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    return value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


def _storable(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 3000:
        raise ValueError("should be between the years 1970 and 2999")
    return moment


Text = Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_LENGTH), AfterValidator(_without_nul)]
Id = Annotated[Text, BeforeValidator(id_text, json_schema_input_type=Text | int)]
parse_id = TypeAdapter[str](Id).validate_python  # raises ValidationError
RowId = Annotated[int, Field(ge=1, lt=2**63)]  # what PostgreSQL numbers itself
Moment = Annotated[AwareDatetime, AfterValidator(_storable)]


def printable(text: str) -> str:
    """A provider's id or code, made safe to store and short."""
    return (text if text.isprintable() else ascii(text))[:200]
