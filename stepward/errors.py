"""Exceptions for developers and operators. How a run ended is a value, never one of these."""


class StepwardError(Exception):
    """The root of everything Stepward raises."""


class DefinitionError(StepwardError):
    """A flow, tool or contract cannot work as written."""


class ConfigurationError(StepwardError):
    """A setting is missing or wrong."""


class DatabaseUnavailable(StepwardError):
    """The database cannot be reached, or has not been created."""


class InvalidInput(StepwardError, ValueError):
    """A value was refused, and nothing was stored. `fields` maps each bad field to its fault."""

    def __init__(self, message: str, fields: dict[str, str] | None = None) -> None:
        self.fields = fields or {}
        faults = "; ".join(f"{name}: {fault}" for name, fault in self.fields.items())
        super().__init__(f"{message}: {faults}" if faults else message)


class NotFound(StepwardError, LookupError):
    """There is no such flow, run, review or result, or it belongs to another tenant."""


class Conflict(StepwardError):
    """The request contradicts what is stored: a key with other input, or a review already decided."""
