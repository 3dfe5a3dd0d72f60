"""The systems under comparison. Each is imported only by the process that measures it."""

from importlib import import_module
from importlib.util import find_spec

from benchmarks.systems.base import System

SYSTEMS = {
    "stepward": ("benchmarks.systems.ours", "Stepward"),
    "dbos": ("benchmarks.systems.dbos", "Dbos"),
    "dbos-wire": ("benchmarks.systems.dbos", "DbosWire"),
    "langgraph": ("benchmarks.systems.langgraph", "LangGraph"),
}


def names() -> list[str]:
    return [name for name, (module, _) in SYSTEMS.items() if find_spec(module)]


def load(name: str) -> type[System]:
    module, attribute = SYSTEMS[name]
    return getattr(import_module(module), attribute)
