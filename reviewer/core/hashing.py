"""Content hashes. They are stored, so their inputs are part of the file format."""

from hashlib import sha256

import msgspec

_encode_canonical_json = msgspec.json.Encoder(order="deterministic").encode


def hash_values(*values: object) -> str:
    """Return a 16-digit hexadecimal hash of JSON-serializable `values`, independent of key order."""
    return sha256(_encode_canonical_json(values)).hexdigest()[:16]
