"""Kombu's file transport, mended: a message appears whole, and exactly one reader gets it."""

import os
import time
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class Channel(filesystem.Channel):  # type: ignore[misc]
    def _folder(self, queue: str) -> Path:
        return Path(self.transport_options["folder"], queue)

    def _messages(self, queue: str) -> list[Path]:
        return sorted(self._folder(queue).glob("*.msg"))

    def _queue_bind(self, *binding: Any) -> None:
        self.control_folder.mkdir(parents=True, exist_ok=True)
        super()._queue_bind(*binding)

    def _put(self, queue: str, payload: Any, **_: Any) -> None:
        folder = self._folder(queue)
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{time.time_ns()}-{os.urandom(4).hex()}.draft"
        draft.write_text(dumps(payload))
        draft.rename(draft.with_suffix(".msg"))

    def _get(self, queue: str) -> Any:
        for path in self._messages(queue):
            try:
                text = path.read_text()
                path.unlink()  # Whoever removes it has it.
            except FileNotFoundError:
                continue
            return loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self._messages(queue))

    def _purge(self, queue: str) -> int:
        messages = self._messages(queue)
        for path in messages:
            path.unlink(missing_ok=True)
        return len(messages)


class Transport(filesystem.Transport):  # type: ignore[misc]
    Channel = Channel
