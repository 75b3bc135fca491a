from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NotRequired, Self, TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Buffer

__all__ = [
    "CommandPublicKey",
    "CommandSecretKey",
    "CommandSigner",
    "CommandVerdict",
    "CommandVerifier",
    "ForwardKey",
    "Group",
    "GroupIssuer",
    "GroupMember",
    "GroupSigner",
    "GroupTrustee",
    "GroupVerdict",
    "GroupVerifier",
    "LogEvidence",
    "LogFinding",
    "LogReport",
    "LogSigner",
    "LogVerifier",
    "MessageSigner",
    "MessageVerdict",
    "MessageVerifier",
    "PublicKey",
    "Receipt",
    "ReceiptIssuer",
    "ReceiptVerdict",
    "Request",
    "SecretKey",
    "Signer",
    "TrustList",
    "Verdict",
    "Verifier",
    "__version__",
]
__version__: str

_File: TypeAlias = str | Buffer
_Address: TypeAlias = tuple[str, int] | tuple[str, int, int, int]
_Value: TypeAlias = bool | int | str | bytes | IPv4Address | IPv6Address | None

@type_check_only
class _Whole(TypedDict):
    holds: bool
    missing: int
    misplaced: int
    unfinished: int
    runs: int

class _Report(TypedDict):
    received: int
    delivered: int
    duplicate: int
    pieces: int
    waiting: int
    lost: int
    incomplete: int
    rejected: dict[str, int]
    whole: NotRequired[_Whole]

@final
class SecretKey:
    @staticmethod
    def generate(scheme: str = "ed25519", *, bits: int | None = None) -> SecretKey: ...
    @staticmethod
    def parse(file: _File, passphrase: _File | None = None) -> SecretKey: ...
    def to_pem(self, passphrase: _File | None = None) -> str: ...
    @property
    def public_key(self) -> PublicKey: ...

@final
class PublicKey:
    @staticmethod
    def parse(file: _File) -> PublicKey: ...
    def to_pem(self) -> str: ...
    @property
    def id(self) -> bytes: ...
    @property
    def scheme(self) -> str: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def verify_evidence(self, file: Buffer) -> tuple[str, datetime, bytes]: ...

@final
class ForwardKey:
    @staticmethod
    def generate(
        scheme: str = "ed25519",
        *,
        period: float | timedelta = ...,
        lifetime: float | timedelta | None = None,
        now: datetime | None = None,
    ) -> ForwardKey: ...
    @staticmethod
    def parse(file: _File) -> ForwardKey: ...
    def to_pem(self) -> str: ...
    def advance(
        self, *, max_jump: float | timedelta = ..., now: datetime | None = None
    ) -> bool: ...
    @property
    def signing_key(self) -> SecretKey: ...
    @property
    def public_key(self) -> PublicKey: ...

@final
class Signer:
    def __new__(
        cls,
        key: SecretKey,
        stream: str = "",
        *,
        block: int = 256,
        delay: float | timedelta | None = ...,
        degree: int = 2,
        node_bytes: int = 32,
        max_packet: int = 1472,
        redundancy: float | None = None,
    ) -> Self: ...
    def sign(
        self, payloads: Iterable[Buffer], *, last: bool = False, now: datetime | None = None
    ) -> list[bytes]: ...
    def push(self, payloads: Iterable[Buffer], *, now: datetime | None = None) -> list[bytes]: ...
    def timeout(self, *, now: datetime | None = None) -> float | None: ...

@final
class Verifier:
    def __new__(
        cls,
        keys: Sequence[PublicKey] | TrustList,
        stream: str = "",
        *,
        detached: bool = False,
        max_age: float | timedelta | None = ...,
        hold: float | timedelta | None = ...,
    ) -> Self: ...
    def verify(
        self,
        datagrams: Iterable[Buffer],
        *,
        sender: _Address | None = None,
        now: datetime | None = None,
    ) -> list[Verdict]: ...
    def manifests(
        self,
        datagrams: Iterable[Buffer],
        *,
        sender: _Address | None = None,
        now: datetime | None = None,
    ) -> list[Verdict]: ...
    def finish(self) -> list[Verdict]: ...
    def set_keys(self, keys: Sequence[PublicKey] | TrustList) -> None: ...
    def raise_floor(self, key: PublicKey, floor: datetime) -> None: ...
    def report(self) -> _Report: ...

@final
class Verdict:
    @property
    def number(self) -> int: ...
    @property
    def outcome(self) -> str: ...
    @property
    def payload(self) -> bytes | None: ...
    @property
    def key_id(self) -> bytes | None: ...
    @property
    def sequence(self) -> int | None: ...
    @property
    def signed_at(self) -> datetime | None: ...
    def __bool__(self) -> bool: ...

@final
class CommandSecretKey:
    @staticmethod
    def generate(schema: str, *, bits: int = 3072) -> CommandSecretKey: ...
    @staticmethod
    def parse(file: _File) -> CommandSecretKey: ...
    def to_pem(self) -> str: ...
    @property
    def public_key(self) -> CommandPublicKey: ...

@final
class CommandPublicKey:
    @staticmethod
    def parse(file: _File) -> CommandPublicKey: ...
    def to_pem(self) -> str: ...
    @property
    def id(self) -> bytes: ...
    def limited(self, field: str, allowed: list[Any]) -> CommandPublicKey: ...
    def with_target(self, fields: Sequence[str]) -> CommandPublicKey: ...

@final
class CommandSigner:
    def __new__(cls, key: CommandSecretKey, stream: str = "", *, masks: int = 4096) -> Self: ...
    def refill(self, most: int = 64, *, now: datetime | None = None) -> int: ...
    def sign(
        self, commands: Sequence[dict[str, Any]], *, now: datetime | None = None
    ) -> list[bytes]: ...

@final
class CommandVerifier:
    def __new__(
        cls,
        keys: Sequence[CommandPublicKey] | TrustList,
        stream: str = "",
        *,
        max_age: float | timedelta | None = ...,
        clock: bool = True,
        recorded: bool | None = None,
    ) -> Self: ...
    def verify(
        self, datagrams: Iterable[Buffer], *, now: datetime | None = None
    ) -> list[CommandVerdict]: ...
    def set_keys(self, keys: Sequence[CommandPublicKey] | TrustList) -> None: ...
    def raise_floor(self, key: CommandPublicKey, floor: tuple[datetime, int]) -> None: ...
    def distrust(self, key: CommandPublicKey) -> None: ...

@final
class CommandVerdict:
    @property
    def outcome(self) -> str: ...
    @property
    def command(self) -> dict[str, _Value] | None: ...
    @property
    def forbidden(self) -> tuple[str, _Value] | None: ...
    @property
    def key_id(self) -> bytes | None: ...
    @property
    def serial(self) -> tuple[datetime, int] | None: ...
    def __bool__(self) -> bool: ...

@final
class Request:
    def __new__(
        cls,
        document: Buffer | None = None,
        *,
        sha256: Buffer | None = None,
        nonce: Buffer | None = None,
        issued: bool = False,
    ) -> Self: ...
    @property
    def sha256(self) -> bytes: ...
    @property
    def nonce(self) -> bytes: ...
    @property
    def issued(self) -> bool: ...

@final
class ReceiptIssuer:
    def __new__(cls, key: SecretKey) -> Self: ...
    @staticmethod
    def parse(file: _File) -> ReceiptIssuer: ...
    def sign(
        self,
        requests: Sequence[Request],
        *,
        first_number: int | None = None,
        now: datetime | None = None,
    ) -> list[Receipt]: ...

@final
class Receipt:
    @staticmethod
    def parse(line: _File) -> Receipt: ...
    @staticmethod
    def verify_all(
        key: PublicKey | TrustList, lines: Sequence[_File], requests: Sequence[Request]
    ) -> list[ReceiptVerdict]: ...
    def verify(self, key: PublicKey | TrustList, request: Request) -> None: ...
    @property
    def nonce(self) -> bytes: ...
    @property
    def signed_at(self) -> datetime: ...
    @property
    def number(self) -> int | None: ...
    @property
    def key_id(self) -> bytes: ...

@final
class ReceiptVerdict:
    @property
    def outcome(self) -> str: ...
    @property
    def receipt(self) -> Receipt | None: ...
    def __bool__(self) -> bool: ...

@final
class LogSigner:
    def __new__(
        cls,
        key: SecretKey,
        name: str,
        signatures: Buffer | None = None,
        *,
        heartbeat: float | timedelta = ...,
    ) -> Self: ...
    def sign(self, text: Buffer, *, late: bool = False, now: datetime | None = None) -> bytes: ...
    def end_file(self, *, now: datetime | None = None) -> bytes: ...
    def heartbeat(self, *, now: datetime | None = None) -> bytes: ...
    @property
    def head(self) -> str | None: ...
    @property
    def lines(self) -> int: ...

@final
class LogVerifier:
    def __new__(
        cls,
        keys: Sequence[PublicKey] | TrustList,
        *,
        since: datetime | None = None,
        heads: Sequence[_File] = ...,
    ) -> Self: ...
    def verify(self, signatures: Buffer, files: Iterable[Buffer]) -> LogReport: ...

@final
class LogReport:
    @property
    def findings(self) -> list[LogFinding]: ...
    @property
    def verified(self) -> int: ...
    @property
    def name(self) -> str | None: ...
    @property
    def signed_until(self) -> datetime | None: ...
    def __bool__(self) -> bool: ...

@final
class LogFinding:
    @property
    def verdict(self) -> str: ...
    @property
    def file(self) -> int | None: ...
    @property
    def line(self) -> int | None: ...
    @property
    def count(self) -> int: ...

@final
class LogEvidence:
    @staticmethod
    def export(
        key: PublicKey, signatures: Buffer, line: int, text: Buffer, *, file: int = 1
    ) -> LogEvidence: ...
    @staticmethod
    def parse(file: Buffer) -> LogEvidence: ...
    def verify(self, key: PublicKey | TrustList) -> tuple[str, int, datetime, bytes]: ...
    def __bytes__(self) -> bytes: ...

@final
class Group:
    @staticmethod
    def parse(file: _File) -> Group: ...
    def to_pem(self) -> str: ...
    @property
    def id(self) -> bytes: ...
    @property
    def epoch(self) -> int: ...
    def open(self, packet: Buffer, case: str, shares: Iterable[Buffer]) -> bytes: ...

@final
class GroupIssuer:
    @staticmethod
    def create(
        *, threshold: int, trustees: int, now: datetime | None = None
    ) -> tuple[GroupIssuer, str, list[GroupTrustee]]: ...
    @staticmethod
    def parse(file: _File) -> GroupIssuer: ...
    def to_pem(self) -> str: ...
    def admit(self, group: Group, request: _File) -> tuple[str, bytes, str]: ...
    def revoke(
        self,
        update: _File,
        remaining: Sequence[_File],
        *,
        grace: float | timedelta = ...,
        now: datetime | None = None,
    ) -> tuple[str, list[bytes]]: ...

@final
class GroupMember:
    @staticmethod
    def apply(group: Group, name: str) -> tuple[GroupMember, str]: ...
    def finish(self, reply: _File) -> None: ...
    def update(self, update: _File) -> None: ...
    @staticmethod
    def parse(file: _File) -> GroupMember: ...
    def to_pem(self) -> str: ...

@final
class GroupTrustee:
    @staticmethod
    def parse(file: _File) -> GroupTrustee: ...
    def to_pem(self) -> str: ...
    def share(self, group: Group, packet: Buffer, case: str) -> bytes: ...

@final
class GroupSigner:
    def __new__(
        cls, member: GroupMember, *, block: int = 1, behind_nat: bool = False, tokens: int = 1024
    ) -> Self: ...
    def refill(self, most: int = 64) -> int: ...
    def sign(self, packets: Iterable[Buffer], *, now: datetime | None = None) -> list[bytes]: ...

@final
class GroupVerifier:
    def __new__(
        cls,
        groups: Sequence[Group],
        *,
        max_age: float | timedelta | None = ...,
        accept_forgeable: bool = False,
    ) -> Self: ...
    def verify(
        self,
        packets: Iterable[Buffer],
        *,
        sender: _Address | None = None,
        now: datetime | None = None,
    ) -> list[GroupVerdict]: ...
    @property
    def exposures(self) -> list[bytes]: ...
    def set_groups(self, groups: Sequence[Group]) -> None: ...

@final
class GroupVerdict:
    @property
    def outcome(self) -> str: ...
    @property
    def packet(self) -> bytes | None: ...
    @property
    def evidence(self) -> bytes | None: ...
    @property
    def group_id(self) -> bytes | None: ...
    @property
    def signed_at(self) -> datetime | None: ...
    def __bool__(self) -> bool: ...

@final
class TrustList:
    @staticmethod
    def parse(file: _File, root: PublicKey) -> TrustList: ...
    @property
    def serial(self) -> int: ...
    @property
    def ends(self) -> datetime: ...

_Octets: TypeAlias = Buffer | str | None
_Headers: TypeAlias = Mapping[str, _Octets] | Sequence[tuple[str, _Octets]]
_Unsigned: TypeAlias = (
    tuple[str, Buffer | None]
    | tuple[str, Buffer | None, _Octets]
    | tuple[str, Buffer | None, _Octets, _Headers | None]
)
_Signed: TypeAlias = (
    tuple[str, Buffer | None, _Octets]
    | tuple[str, Buffer | None, _Octets, _Octets]
    | tuple[str, Buffer | None, _Octets, _Octets, _Headers | None]
)

@final
class MessageSigner:
    def __new__(cls, key: SecretKey) -> Self: ...
    def sign(
        self, messages: Iterable[_Unsigned], *, now: datetime | None = None
    ) -> list[bytes]: ...

@final
class MessageVerifier:
    def __new__(
        cls,
        keys: Sequence[PublicKey] | TrustList,
        *,
        max_age: float | timedelta | None = None,
        mark_repeats: bool = False,
        recorded: bool = False,
    ) -> Self: ...
    def verify(
        self, messages: Iterable[_Signed], *, now: datetime | None = None
    ) -> list[MessageVerdict]: ...
    def set_keys(self, keys: Sequence[PublicKey] | TrustList) -> None: ...

@final
class MessageVerdict:
    @property
    def outcome(self) -> str: ...
    @property
    def id(self) -> bytes | None: ...
    @property
    def key_id(self) -> bytes | None: ...
    @property
    def signed_at(self) -> datetime | None: ...
    def __bool__(self) -> bool: ...
