"""The `STEPWARD_*` settings, read from the environment and from `.env`."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from stepward.errors import ConfigurationError

_PREFIX = "STEPWARD_"
_ESCAPE = "In a password, write @ as %40, / as %2F, ? as %3F and # as %23"


class Price(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Dollars for a million tokens. Cached input costs as much as other input unless it is given."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(default=None, ge=0)


class Limit(BaseModel, frozen=True, extra="forbid"):
    """For the whole fleet, in a minute. Gemini counts input tokens."""

    requests: int | None = Field(default=None, gt=0)
    tokens: int | None = Field(default=None, gt=0)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_file=".env",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        allow_inf_nan=False,
    )

    app: str | None = None
    home: Path = Path(".stepward")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    broker_prefix: str = "stepward:"

    concurrency: int = Field(default=100, ge=1, le=5000)
    # Shorter, and a busy worker loses runs that it is still working on; longer, and a dead one's runs wait.
    lease_seconds: float = Field(default=10, ge=1)
    # Keep it under the time that the process manager allows between SIGTERM and SIGKILL.
    shutdown_grace: float = Field(default=20, ge=0)

    router_model: str = "gemini-3.5-flash-lite"
    model_timeout: float = Field(default=120, gt=0)
    prices: dict[str, Price] = {}
    limits: dict[str, Limit] = {}
    daily_usd: float | None = Field(default=None, gt=0)

    retention_days: float | None = Field(default=None, gt=0)

    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    flower_url: str | None = None
    flower_login: SecretStr | None = None

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    # "auto" is text on a terminal, and JSON anywhere else.
    log_format: Literal["auto", "text", "json"] = "auto"
    span_content: bool = False

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        return given.lower() if isinstance(given, str) else given

    # A password that is not escaped is read as part of the host, and then shows in every error.
    @field_validator("database_url")
    @classmethod
    def _database_url(cls, given: SecretStr | None) -> SecretStr | None:
        url = given.get_secret_value() if given else ""
        if url.startswith("postgres") and "@" in url.partition("@")[2].partition("?")[0]:
            raise ValueError(_ESCAPE)
        return given

    @field_validator("broker_url")
    @classmethod
    def _broker_url(cls, given: SecretStr | None) -> SecretStr | None:
        url = given.get_secret_value() if given else ""
        if url.startswith(("redis://", "rediss://")) and not _is_redis_url(url):
            raise ValueError(f"Must be like redis://:PASSWORD@HOST:6379/0. {_ESCAPE}")
        return given

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Read the settings. Arguments that are not None take the place of their variables."""
        cls._refuse_misspellings()
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            faults = []
            for each in error.errors():
                name, *inner = map(str, each["loc"])
                place = " ".join([_PREFIX + name.upper(), *inner])
                faults.append(f"{place}: {each['msg'].removeprefix('Value error, ')}")
            raise ConfigurationError("; ".join(faults)) from None
        except SettingsError as error:
            raise ConfigurationError(f"A STEPWARD_ setting is not valid JSON: {error}") from None

    @classmethod
    def _refuse_misspellings(cls) -> None:
        """A typo would silently mean no spending cap, or a database of this process's own.

        Other unknown names pass: Kubernetes sets STEPWARD_PORT for a service of that name.
        """
        known = [name.upper() for name in cls.model_fields]
        for variable, value in {**dotenv_values(".env"), **os.environ}.items():
            name = variable.upper().removeprefix(_PREFIX)
            if not value or not variable.upper().startswith(_PREFIX):
                continue
            if any(f"{name}_".startswith(f"{each}_") for each in known):
                continue
            if meant := get_close_matches(name, known, n=1, cutoff=0.85):
                raise ConfigurationError(f"There is no setting {variable}. Did you mean {_PREFIX}{meant[0]}?")

    @classmethod
    def isolated(cls, **given: Any) -> Self:
        """The defaults with these changes, whatever the environment says."""
        defaults = {
            name: field.get_default(call_default_factory=True) for name, field in cls.model_fields.items()
        }
        return cls(**defaults | given)

    @property
    def database(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.home.expanduser().resolve() / 'stepward.db'}"


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        parts.port  # noqa: B018
    except ValueError:
        return False
    return bool(parts.hostname and not parts.fragment and re.fullmatch(r"/?\d*", parts.path))
