"""How long a fresh interpreter takes to import the client, or to print the command's help."""

import subprocess
import sys
import time
from statistics import median

ROUNDS = 9
COMMANDS = {
    "Python alone": ["-c", "pass"],
    "Importing the client (target 0.7 s)": ["-c", "from stepward import Client, Contract"],
    "stepward --help (target 0.3 s)": ["-m", "stepward", "--help"],
}


def seconds(arguments: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    for title, arguments in COMMANDS.items():
        print(f"{median(seconds(arguments) for _ in range(ROUNDS)):5.2f} s  {title}")
