"""The POSTBELL_* environment variables: where the servers are, and the key."""

import re
import ssl
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from ..schema.errors import problems
from .document import ConfigError


def _starting_with(*schemes: str, several: bool = False) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        urls = url.get_secret_value().split() if several else [url.get_secret_value()]
        if not (urls and all(one.startswith(tuple(f"{scheme}://" for scheme in schemes)) for one in urls)):
            raise ValueError(f"should start with {schemes[0]}://")
        # Drivers would read the rest of such a password as the host, and errors name the host.
        if any(re.match(r"\w+://[^/?#@]*[/?#@].*@", one) for one in urls):
            raise ValueError(
                "should have any @, /, ? or # in its password, and any @ elsewhere, percent-encoded"
            )
        return url

    return AfterValidator(check)


class Environment(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="POSTBELL_", env_ignore_empty=True)

    database_url: Annotated[SecretStr, _starting_with("postgresql", "postgres")]
    replica_url: Annotated[SecretStr, _starting_with("postgresql", "postgres")] | None = None
    witness_url: Annotated[SecretStr, _starting_with("postgresql", "postgres")] | None = None
    region: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{1,64}$")
    redis_url: Annotated[SecretStr, _starting_with("redis", "rediss", "unix")]
    amqp_url: Annotated[SecretStr, _starting_with("amqp", "amqps", several=True)]  # separated by spaces
    kafka_url: str = Field(pattern=r"^[^,/\s]+:\d+(,[^,/\s]+:\d+)*$")
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_tls: bool | None = None  # on by default once there is a password or a certificate
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None  # the client's certificate and key, in one PEM file
    schema_registry_url: Annotated[SecretStr, _starting_with("https", "http")] | None = None
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = Field(None, ge=1, le=65535)
    secret_key: SecretStr = Field(min_length=16)
    old_secret_keys: SecretStr = SecretStr("")  # separated by spaces
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"

    @field_validator("kafka_password")
    @classmethod
    def _with_username(cls, password: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if bool(password) != bool(info.data.get("kafka_username")):
            raise ValueError("it and POSTBELL_KAFKA_USERNAME go together")
        return password

    def kafka_tls_context(self) -> ssl.SSLContext | None:
        implied = bool(self.kafka_username or self.kafka_ca_file or self.kafka_cert_file)
        if not (implied if self.kafka_tls is None else self.kafka_tls):
            return None
        try:
            context = ssl.create_default_context(cafile=self.kafka_ca_file)
            if self.kafka_cert_file:
                context.load_cert_chain(self.kafka_cert_file)
        except OSError as error:
            raise ConfigError([f"POSTBELL_KAFKA_CA_FILE or POSTBELL_KAFKA_CERT_FILE: {error}"]) from None
        return context


def read_environment() -> Environment:
    try:
        return Environment()
    except ValidationError as error:
        faults = [f"POSTBELL_{str(where[0]).upper()}: {cause}" for where, cause in problems(error)]
        if any(fault.endswith("is required") for fault in faults):
            faults.append("For local servers: postbell sandbox up, then: set -a; . .sandbox/env; set +a")
        raise ConfigError(faults) from None
