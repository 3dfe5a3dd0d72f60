"""What a worker or a server asks of the operating system."""

import resource
from contextlib import suppress


def raise_file_limit() -> None:
    """Each model call in flight and each waiting client is a socket, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536) if hard > 0 else 10240), hard))
