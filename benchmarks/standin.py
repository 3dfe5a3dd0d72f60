"""A model that costs almost no CPU, since it shares the cores with the system being measured.

    python -m benchmarks.standin [--latency SECONDS] [--steps N]

It prints its URL, then serves until its standard input closes. A GET gives the number of calls so far.
"""

import argparse
import asyncio
import base64
import re
import sys

import uvloop
from pydantic_core import from_json, to_json

from benchmarks.flow import MODEL, Json, reply

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
SIGNATURE = base64.b64encode(bytes(range(160, 256))).decode()


def next_part(contents: list[Json], steps: int) -> Json:
    results = [
        part["functionResponse"]["response"]["output"]
        for content in contents
        for part in content["parts"]
        if "functionResponse" in part
    ]
    done = len(results)
    if done == 0:
        name, arguments = (
            "get_invoice",
            {"account_id": from_json(contents[0]["parts"][0]["text"])["account_id"]},
        )
    elif done == 1:
        name, arguments = "get_payment_status", {"invoice_id": results[0]["invoice_id"]}
    elif done < steps:
        name, arguments = "get_ledger_entry", {"entry_id": f"le_{done}"}
    else:
        return {"text": to_json(reply(results[1]["invoice_id"], results[1]["status"])).decode()}
    return {
        "functionCall": {"name": name, "args": arguments, "id": f"call{done}"},
        "thoughtSignature": SIGNATURE,
    }


def generate(body: bytes, steps: int) -> Json:
    content = {"role": "model", "parts": [next_part(from_json(body)["contents"], steps)]}
    prompt = len(body) // 4
    return {
        "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {
            "promptTokenCount": prompt,
            "candidatesTokenCount": 30,
            "totalTokenCount": prompt + 30,
        },
        "modelVersion": MODEL,
    }


def response(value: object, status: bytes = b"200 OK") -> bytes:
    body = to_json(value)
    return b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
        status,
        len(body),
        body,
    )


class Connection(asyncio.Protocol):
    calls = 0

    def __init__(self, latency: float, steps: int) -> None:
        self.latency = latency
        self.steps = steps
        self.buffer = b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, separator, body = self.buffer.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not separator or (length and len(body) < int(length[1])):
            return
        self.buffer = b""  # No client here pipelines its requests.
        if head.startswith(b"GET"):
            self.send(response(Connection.calls))
            return
        Connection.calls += 1
        try:
            message = response(generate(body, self.steps))
        except (LookupError, TypeError, ValueError) as error:
            fault = {
                "code": 400,
                "status": "INVALID_ARGUMENT",
                "message": f"Not the benchmark's flow: {error!r}",
            }
            message = response({"error": fault}, b"400 Bad Request")
        if self.latency:
            asyncio.get_running_loop().call_later(self.latency, self.send, message)
        else:
            self.send(message)

    def send(self, message: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(message)


async def serve(latency: float, steps: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(latency, steps), "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="The benchmarks' stand-in model.")
    parser.add_argument("--latency", type=float, default=0, help="seconds before each reply")
    parser.add_argument("--steps", type=int, default=2, help="tool calls before the answer")
    uvloop.run(serve(**vars(parser.parse_args())))
