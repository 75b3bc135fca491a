"""The exceptions. A datagram that fails to verify raises none: it gets a verdict."""


class Error(Exception):
    """The base of all of sigcast's exceptions."""


class BadKey(Error, ValueError):
    """The bytes are not the key, request, update or share that was asked for."""


class BadPassphrase(BadKey):
    """The key's passphrase is missing or wrong."""


class BadValue(Error, ValueError):
    """An option, a schema, a command or a packet is out of range."""


class Expired(Error):
    """The key may not sign at this time, or its member has been revoked."""


class Rejected(Error):
    """A receipt, evidence or a packet proves nothing. `reason` is as reports spell it."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message, reason)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[0])
