"""The POSTBELL_* environment variables: where the servers are, and the key."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ..schema.errors import problems
from .document import ConfigError


def _starting_with(*schemes: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(tuple(f"{scheme}://" for scheme in schemes)):
            raise ValueError(f"should start with {schemes[0]}://")
        return url

    return AfterValidator(check)


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="POSTBELL_", env_ignore_empty=True)

    database_url: Annotated[SecretStr, _starting_with("postgresql", "postgres")]
    redis_url: Annotated[SecretStr, _starting_with("redis", "rediss", "unix")]
    amqp_url: Annotated[SecretStr, _starting_with("amqp", "amqps")]
    kafka_url: str = Field(pattern=r"^[^,/\s]+:\d+(,[^,/\s]+:\d+)*$")
    secret_key: SecretStr = Field(min_length=16)
    old_secret_keys: SecretStr = SecretStr("")  # separated by spaces
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"


def read_environment() -> Environment:
    try:
        return Environment()
    except ValidationError as error:
        faults = [f"POSTBELL_{str(where[0]).upper()}: {cause}" for where, cause in problems(error)]
        if any(fault.endswith("is required") for fault in faults):
            faults.append("For local servers: postbell sandbox up, then: set -a; . .sandbox/env; set +a")
        raise ConfigError(faults) from None
