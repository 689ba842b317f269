"""Signatures on reasoning, which an agent must send back as it got them.

A signature holds its answer's stamp, a digest of the text and a checksum. So any llmstub can tell
its own signature, an edited text and a damaged signature apart, with nothing stored. One in another
form may be a real provider's, from an imported history.
"""

import base64
from hashlib import blake2b
from typing import Literal

_MARK = "llmstub2"
# Base64 turns these nine bytes into twelve characters, whatever follows.
_START = base64.b64encode(f"{_MARK} ".encode()).decode()

Verdict = Literal["intact", "edited", "damaged", "foreign"]


def sign(stamp: str, text: str = "") -> str:
    return _sealed(stamp, _digest(text))


def is_own(signature: str) -> bool:
    """Whether llmstub made it, whatever a dialect has put in front."""
    return _START in signature


def verify(signature: str, text: str = "") -> Verdict:
    if not signature.startswith(_START):
        return "foreign"
    try:
        _, stamp, text_digest, _ = base64.b64decode(signature).decode().split(" ")
    except ValueError:
        return "damaged"
    if signature != _sealed(stamp, text_digest):
        return "damaged"
    return "intact" if text_digest == _digest(text) else "edited"


def _sealed(stamp: str, text_digest: str) -> str:
    """Its 51 bytes need no padding, and are alike in both alphabets, so SDKs may encode it anew."""
    payload = f"{_MARK} {stamp} {text_digest}"
    return base64.b64encode(f"{payload} {_digest(payload)}".encode()).decode()


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=5).hexdigest()
