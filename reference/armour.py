"""Read base64 and PEM. Bytes have one spelling, so a changed digit never passes."""

from base64 import b64decode, b64encode


def decode(digits: bytes) -> bytes:
    """Return the bytes, or raise ValueError."""
    decoded = b64decode(digits, validate=True)
    if b64encode(decoded) != digits:  # The decoder lets spare bits pass.
        raise ValueError("it is not valid base64")
    return decoded


def section(text: str, label: str) -> bytes:
    """Return the content of the one section with this label, or raise ValueError."""
    _, *found = text.encode("ascii", "ignore").split(f"-----BEGIN {label}-----".encode())
    if len(found) != 1:
        raise ValueError(f"it has {len(found)} sections labelled {label}")
    digits, end, _ = found[0].partition(b"-----END ")
    if not end:
        raise ValueError("it has no END line")
    return decode(b"".join(digits.split()))
