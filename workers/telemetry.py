from stepward.workers.engine import Engine


def attach(engine: Engine) -> None:
    pass
