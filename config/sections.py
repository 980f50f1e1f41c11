"""What the sections of postbell.yaml are made of."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints

from ..schema.fields import Text
from .units import one_or_many

# These names go into routing keys, queue names and Redis keys, where a dot or a colon would split them.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Texts = Annotated[list[Text], BeforeValidator(one_or_many, json_schema_input_type=list[Text] | Text)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def shorthand(key: str, shape: object) -> BeforeValidator:
    """Lets a section be written as the value of its main key alone."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=shape
    )
