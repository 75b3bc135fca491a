"""The C and Python libraries as they were built beside the program."""

import importlib
import os
import shutil
import sys
import tempfile
import time
from ipaddress import ip_address
from pathlib import Path

from cffi import FFI

from program import ROOT, SIGCAST
from scripts import interfaces

BUILT = Path(SIGCAST).parent


def _import_python():
    """Lays the package out as its wheel does."""
    place = tempfile.TemporaryDirectory()
    package = Path(place.name) / "sigcast"
    shutil.copytree(ROOT / "crates/sigcast-py/python/sigcast", package)
    os.symlink(BUILT / "libsigcast_py.so", package / "_sigcast.abi3.so")
    sys.path.insert(0, place.name)
    return importlib.import_module("sigcast"), place


py, PYTHON_PLACE = _import_python()
ffi = FFI()
ffi.cdef("\n".join(interfaces.c()))
c = ffi.dlopen(str(BUILT / "libsigcast_c.so"))


def now():
    return time.time_ns() // 1000


def error():
    return ffi.string(c.sigcast_error()).decode()


def ok(status):
    assert status == c.SIGCAST_OK, error()


def make(function, *arguments):
    """Calls a function whose last argument is the place for a new object."""
    place = ffi.new(ffi.typeof(function).args[-1])
    ok(function(*arguments, place))
    kind = ffi.typeof(place[0]).item.cname.split()[-1]
    return ffi.gc(place[0], getattr(c, f"{kind}_free"))


def view(data):
    """A `sigcast_bytes`. The caller keeps `data` alive."""
    return {"data": ffi.from_buffer("uint8_t[]", data), "len": len(data)}


def read(viewed):
    return ffi.buffer(viewed.data, viewed.len)[:] if viewed.len else b""


def parse(kind, path, *more):
    return make(getattr(c, f"sigcast_{kind}_parse"), view(Path(path).read_bytes()), *more)


def settings(**values):
    pairs = [(getattr(c, f"SIGCAST_{name.upper()}"), value) for name, value in values.items()]
    return pairs, len(pairs)


def name_of(outcome):
    return ffi.string(c.sigcast_outcome_name(outcome)).decode()


class Buffers:
    def __init__(self, count, capacity=1472):
        self.memory = [ffi.new("uint8_t[]", capacity + 1) for _ in range(count)]
        self.array = ffi.new("sigcast_buffer[]", [(data, capacity, 0) for data in self.memory])

    def read(self, count):
        assert all(data[len(data) - 1] == 0 for data in self.memory), "written past the end"
        return [read(self.array[at]) for at in range(count)]


def c_push(signer, payloads, time=None):
    ok(
        c.sigcast_signer_push(
            signer, [view(p) for p in payloads], len(payloads), time or now(), ffi.NULL
        )
    )


def c_take(signer, time=None):
    """All that it has, through fewer buffers than a block has packets."""
    buffers, taken, packets = Buffers(7), ffi.new("size_t *"), []
    while True:
        ok(c.sigcast_signer_take(signer, buffers.array, 7, time or now(), taken))
        if not taken[0]:
            return packets
        packets += buffers.read(taken[0])


def c_sign(key, stream, payloads, **options):
    signer = make(c.sigcast_signer_new, key, stream, *settings(**options))
    c_push(signer, payloads)
    ok(c.sigcast_signer_finish(signer, now(), ffi.NULL))
    return c_take(signer)


def c_verify(verifier, datagrams, function=c.sigcast_verifier_verify, time=None):
    """Each verdict's tag, outcome and payload. The tags are the positions."""
    arrivals = [{"datagram": view(one), "tag": at} for at, one in enumerate(datagrams)]
    verdicts = ffi.new("sigcast_verdicts *")
    ok(function(verifier, arrivals, len(arrivals), time or now(), verdicts))
    items = [verdicts.items[at] for at in range(verdicts.count)]
    return [(item.tag, name_of(item.outcome), read(item.payload)) for item in items]


def c_value(value):
    if value is None:
        return {"kind": c.SIGCAST_ABSENT}
    if isinstance(value, int):
        kind = c.SIGCAST_BOOLEAN if isinstance(value, bool) else c.SIGCAST_INTEGER
        return {"kind": kind, "integer": value}
    if isinstance(value, str):
        return {"kind": c.SIGCAST_TEXT, "bytes": view(value.encode())}
    if isinstance(value, bytes):
        return {"kind": c.SIGCAST_BYTES, "bytes": view(value)}
    return {"kind": c.SIGCAST_ADDRESS, "bytes": view(value.packed)}


def c_sign_command(signer, command, buffers):
    fields = [(ffi.new("char[]", name.encode()), c_value(value)) for name, value in command.items()]
    array = ffi.new("sigcast_field[]", fields)
    return c.sigcast_command_signer_sign(
        signer, [(array, len(fields))], 1, now(), buffers.array, ffi.NULL
    )


def c_verify_commands(verifier, datagrams):
    """Each verdict's outcome and fields."""

    def value(field):
        decode = {
            c.SIGCAST_ABSENT: lambda: None,
            c.SIGCAST_BOOLEAN: lambda: bool(field.integer),
            c.SIGCAST_INTEGER: lambda: field.integer,
            c.SIGCAST_TEXT: lambda: read(field.bytes).decode(),
            c.SIGCAST_BYTES: lambda: read(field.bytes),
            c.SIGCAST_ADDRESS: lambda: ip_address(read(field.bytes)),
        }
        return decode[field.kind]()

    def fields(command):
        listed = [command.fields[at] for at in range(command.field_count)]
        return {ffi.string(field.name).decode(): value(field.value) for field in listed}

    verdicts = ffi.new("sigcast_command_verdict[]", len(datagrams))
    views = [view(one) for one in datagrams]
    ok(c.sigcast_command_verifier_verify(verifier, views, len(views), now(), verdicts))
    return [(name_of(verdict.outcome), fields(verdict.command)) for verdict in verdicts]
