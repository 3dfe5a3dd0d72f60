"""The systems under comparison. Each is imported only by the process that measures it."""

from importlib import import_module

from benchmarks.systems.base import System

SYSTEMS = {
    "stepward": ("benchmarks.systems.ours", "Stepward"),
    "stepward-flower": ("benchmarks.systems.ours", "Watched"),
    "dbos": ("benchmarks.systems.dbos", "Dbos"),
    "dbos-wire": ("benchmarks.systems.dbos", "DbosWire"),
    "langgraph": ("benchmarks.systems.langgraph", "LangGraph"),
}


def load(name: str) -> type[System]:
    module, attribute = SYSTEMS[name]
    return getattr(import_module(module), attribute)
