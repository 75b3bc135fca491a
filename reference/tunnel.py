"""Both ends of a tunnel's handshake, as docs/formats/groups.md specifies.

It makes and checks no group signature, so proofs are the caller's. Each message must fit one
datagram.
"""

import ipaddress
import secrets

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .flow import Reader, require, uint

START = b"\xe3\x82"
HELLO, COOKIE, UNKNOWN, JOIN, ANSWER, PACKET, KEEPALIVE, GOODBYE = range(1, 9)
ADMITTED, SOLE_PEER, TAKEN, UNFIT, FULL, UNTRUSTED = range(6)
HEADER_LEN, OPENING_LEN, TAG_LEN = 21, 56, 16


class Session:
    """One end's keys. `binding` is for what it sends, and `peer_binding` for what it receives."""

    def __init__(self, shared: bytes, opening: bytes, server_key: bytes, is_server: bool):
        transcript = opening[:32] + server_key + opening[32:]
        reader = Reader(HKDF(SHA256(), 136, b"sigcast/2/tunnel", transcript).derive(shared))
        self.id, self.opening = reader.number(8) & ~1 | is_server, opening
        up, down = [(AESGCM(reader.take(32)), reader.take(32)) for _ in range(2)]
        self.sending, self.binding = down if is_server else up
        self.receiving, self.peer_binding = up if is_server else down
        self.number = secrets.randbits(63)

    def join(self, prefixes: list[str], proof: bytes) -> bytes:
        """The datagram that claims these, each with a new token."""
        message = uint(len(prefixes), 1)
        for network in map(ipaddress.ip_network, prefixes):
            message += bytes([network.version, network.prefixlen]) + network.network_address.packed
            message += secrets.token_bytes(16)
        return self._seal(self._header(JOIN) + self.opening, message + proof)

    def proof_of(self, join: bytes) -> bytes:
        """What follows the claims."""
        message = self._open(JOIN, join, HEADER_LEN + OPENING_LEN)
        at = 1
        for _ in range(message[0]):
            at += 2 + (4 if message[at] == 4 else 16) + 16
        return message[at:]

    def answer(self, join: bytes, outcome: int, proof: bytes = b"") -> bytes:
        return self._seal(self._header(ANSWER), join[11:19] + bytes([outcome, 0]) + proof)

    def outcome(self, datagram: bytes) -> tuple[int, bytes]:
        """Of the answer to the last join, with the server's proof."""
        answer = self._open(ANSWER, datagram, HEADER_LEN)
        require(answer[:8] == uint(self.number, 8), "stale")
        outcome, proof = answer[8], answer[10:]
        require(outcome in (ADMITTED, SOLE_PEER) or not proof, "malformed")
        return outcome, proof

    def packet(self, signed: bytes) -> bytes:
        return self._seal(self._header(PACKET) + signed, b"")

    def _header(self, kind: int) -> bytes:
        self.number += 1
        return START + bytes([kind]) + uint(self.id, 8) + uint(self.number, 8) + b"\0\x01"

    def _seal(self, clear: bytes, secret: bytes) -> bytes:
        return clear + self.sending.encrypt(_nonce(clear), secret, clear)

    def _open(self, kind: int, datagram: bytes, clear_len: int) -> bytes:
        clear, sealed = datagram[:clear_len], datagram[clear_len:]
        require(clear.startswith(START + bytes([kind]) + uint(self.id ^ 1, 8)), "malformed")
        return self.receiving.decrypt(_nonce(clear), sealed, clear)


class Handshake:
    def __init__(self) -> None:
        self.secret = X25519PrivateKey.generate()
        self.key = self.secret.public_key().public_bytes_raw()

    def hello(self) -> bytes:
        return START + bytes([HELLO]) + self.key + bytes(40)

    def session(self, datagram: bytes) -> Session:
        """From the server's answer to the hello."""
        reader = Reader(datagram)
        require(reader.take(19) == START + bytes([COOKIE]) + self.key[:16], "malformed")
        server_key, cookie = reader.take(32), reader.take(24)
        shared = self.secret.exchange(X25519PublicKey.from_public_bytes(server_key))
        return Session(shared, self.key + cookie, server_key, is_server=False)

    def cookie(self, hello: bytes) -> bytes:
        """A server's answer to a hello. This cookie is random, and `accept` takes any."""
        return START + bytes([COOKIE]) + hello[3:19] + self.key + secrets.token_bytes(24)

    def accept(self, join: bytes) -> Session:
        """The server's end of a join's session."""
        opening = join[HEADER_LEN : HEADER_LEN + OPENING_LEN]
        shared = self.secret.exchange(X25519PublicKey.from_public_bytes(opening[:32]))
        return Session(shared, opening, self.key, is_server=True)


def unknown(datagram: bytes) -> bytes:
    """Tells the client that sent this that its session is unknown."""
    return START + bytes([UNKNOWN]) + datagram[3:11]


def piece_of(datagram: bytes) -> bytes:
    """What an observer reads of a signed packet in one datagram."""
    require(datagram.startswith(START + bytes([PACKET])), "malformed")
    return datagram[HEADER_LEN:-TAG_LEN]


def _nonce(header: bytes) -> bytes:
    return header[11:20] + bytes(3)
