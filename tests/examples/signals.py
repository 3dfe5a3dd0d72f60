import signal


def as_in_a_terminal():
    """A `preexec_fn`. Children of a test run that was started with `&` or nohup would ignore these."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
