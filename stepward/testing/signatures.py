"""Thought signatures that prove themselves, so that a run can outlive the server that signed its turns."""

import base64
import hashlib
import secrets

# Never valid UTF-8, and different in the two base64 alphabets: both have broken real clients.
_MARK = b"\xfb\xff\xfe"
_SEAL_BYTES = 16


def sign(vertex: bool) -> str:
    head = _MARK + secrets.token_bytes(13)
    return base64.b64encode(head + _seal(head, vertex)).decode()


def decode(signature: str) -> bytes:
    """Read either base64 alphabet, padded or not, as the API does. Anything else gives no bytes."""
    standard = signature.replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(standard + "=" * (-len(standard) % 4), validate=True)
    except ValueError:
        return b""


def is_valid(signature: str, vertex: bool) -> bool:
    """Whether this backend signed it, or it is a documented placeholder for an injected call."""
    placeholders = [b"skip_thought_signature_validator"]
    if not vertex:
        placeholders.append(b"context_engineering_is_the_way_to_go")
    data = decode(signature)
    if signature.encode() in placeholders or data in placeholders:
        return True
    return data[-_SEAL_BYTES:] == _seal(data[:-_SEAL_BYTES], vertex)


def _seal(head: bytes, vertex: bool) -> bytes:
    backend = b"vertex" if vertex else b"developer"
    return hashlib.blake2b(head, digest_size=_SEAL_BYTES, person=backend).digest()
