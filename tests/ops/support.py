import json
import re
import urllib.request
from urllib.error import HTTPError

import psutil

from tests.support.servers import free_port, is_alive
from tests.support.waiting import until


def two_ports():
    ports = set()
    while len(ports) < 2:
        ports.add(str(free_port()))
    return ports


def get(url, **headers):
    """The status and the text, or (None, "") while nothing listens."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


def flower_tasks(base, **headers):
    """The rows of Flower's list of tasks."""
    order = "search[value]=&order[0][column]=0&order[0][dir]=asc&columns[0][data]=name"
    return json.loads(get(f"{base}/tasks/datatable?draw=1&start=0&length=1000&{order}", **headers)[1])["data"]


def logged(fleet, pattern, process):
    def found():
        match = re.search(pattern, fleet.log())
        assert match or process.poll() is None, fleet.log()
        return match

    return until(found, 150, fleet.log)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_end(processes):
    until(lambda: not any(map(is_alive, processes)), 60, lambda: str([p for p in processes if is_alive(p)]))
