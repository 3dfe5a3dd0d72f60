"""The `STEPWARD_*` settings, read from the environment and from `.env`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from stepward.errors import ConfigurationError


class Price(BaseModel, frozen=True, extra="forbid"):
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
        env_prefix="STEPWARD_", env_file=".env", env_ignore_empty=True, extra="ignore", frozen=True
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

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Read the settings. Arguments that are not None take the place of their variables."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            faults = (f"STEPWARD_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise ConfigurationError("; ".join(faults)) from None
        except SettingsError as error:
            raise ConfigurationError(f"A STEPWARD_ setting is not valid JSON: {error}") from None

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
