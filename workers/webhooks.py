from stepward.workers.engine import Engine
from stepward.workers.sweeper.deliver import Courier


def attach(engine: Engine, courier: Courier) -> None:
    pass
