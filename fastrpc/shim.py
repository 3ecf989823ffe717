"""Serves the calls of a C client from the simulator. c/cdsprpc.c is the other end, and gives the protocol."""

from __future__ import annotations

import contextlib
import ctypes
import io
import itertools
import mmap
import os
import re
import socket
import struct
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hvxdsl import sim
from hvxdsl.elf.shared import SharedObject
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.native import C_FOLDER, build_shim
from hvxdsl.fastrpc.simulated import Mapped, Skel
from hvxdsl.sim import Machine, SimulationError
from hvxdsl.skel import abi

_OPEN, _INVOKE, _CLOSE, _MAP, _UNMAP = range(5)
_ALREADY_MAPPED, _NO_SESSION = 0x1A, 0x200
_MAP_FIXED = 0x10
_URI = re.compile(r"file:///(?P<file>[^?]+)\?(?P<entry>\w+)(?P<options>(&[^&]*)*)")


def _report(problem: object) -> None:
    print(f"hvx shim: {problem}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class _Handle:
    skel: Skel
    entry: str
    value: int


def _replace_pages(memory: sim.Buffer, flags: int, descriptor: int) -> None:
    """Put a file's pages, or fresh ones, under guest memory. Python's mmap cannot choose the address."""
    place, size = ctypes.c_void_p(memory.bytes.ctypes.data), ctypes.c_size_t(memory.size)
    rights = mmap.PROT_READ | mmap.PROT_WRITE
    ctypes.CDLL(None).mmap(place, size, rights, flags | _MAP_FIXED, descriptor, ctypes.c_long(0))


class _DspProcess:
    """What one client has open. A fault kills all of it, as it does on a phone."""

    def __init__(self, ieee_fp: bool) -> None:
        self._ieee_fp = ieee_fp
        self._machine: Machine | None = None
        self._skels: dict[Path, Skel] = {}
        self._handles: dict[int, _Handle] = {}
        self._dead: set[int] = set()
        self._tokens = itertools.count(0x1000)

    def open(self, uri: str, search: str, folder: str, stack_bytes: int) -> tuple[int, int]:
        parts = _URI.fullmatch(uri)
        options = dict(option.partition("=")[::2] for option in parts["options"].split("&")) if parts else {}
        if parts is None or options.get("_dom") != "cdsp" or options.get("_modver") != "1.0":
            _report(f"the URI {uri!r} must read {abi.uri('libNAME_skel.so', 'NAME_skel_handle_invoke')}")
            return abi.BAD_PARAMETER, 0
        try:
            skel = self._load(_find(parts["file"], search, folder), stack_bytes)
            skel.module.symbol(parts["entry"])
        except HvxError as error:
            _report(error)
            self._release()
            return abi.CANNOT_LOAD, 0
        token = next(self._tokens)

        def open_handle() -> int:
            status, value = skel.open(parts["entry"], uri)
            if status == abi.OK:
                self._handles[token] = _Handle(skel, parts["entry"], value)
            return status

        status = self._surviving(open_handle)
        self._release()
        return status, token

    def invoke(self, token: int, scalars: int, buffers: Sequence[Buffer | Mapped | None]) -> int:
        if (handle := self._handles.get(token)) is None:
            return abi.NO_PROCESS if token in self._dead else abi.BAD_PARAMETER
        known = [buffer for buffer in buffers if buffer is not None]
        if len(known) < len(buffers):
            _report("a buffer was mapped for a DSP process that has since ended: unmap it, and map it again")
            return abi.BAD_PARAMETER
        # Only our own libraries say which input is the workspace.
        for buffer in known:
            if isinstance(buffer, Buffer):
                buffer.writable = handle.skel.signature is None
        return self._surviving(lambda: handle.skel.invoke(handle.entry, handle.value, scalars, known).value)

    def map(self, client: int, descriptor: int, length: int) -> int:
        """Share the client's own pages, so that each side sees the other's writes and no call copies them."""
        if self._machine is None:
            return _NO_SESSION
        if descriptor in self._machine.descriptors:
            return _ALREADY_MAPPED
        try:
            with open(f"/proc/{client}/fd/{descriptor}", "r+b") as file:
                memory = self._machine.allocate(length, f"the memory mapped as {descriptor}")
                _replace_pages(memory, mmap.MAP_SHARED, file.fileno())
        except (HvxError, OSError) as error:
            _report(error)
            return abi.NO_MEMORY
        self._machine.descriptors[descriptor] = memory
        return abi.OK

    def unmap(self, descriptor: int) -> int:
        if self._machine is None or (memory := self._machine.descriptors.pop(descriptor, None)) is None:
            return abi.BAD_PARAMETER
        _replace_pages(memory, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        self._machine.free(memory)
        return abi.OK

    def mapped(self, descriptor: int, offset: int, length: int) -> Mapped | None:
        memory = self._machine.descriptors.get(descriptor) if self._machine else None
        return None if memory is None else Mapped(memory.address + offset, length)

    def close(self, token: int) -> int:
        if (handle := self._handles.pop(token, None)) is None:
            return abi.OK if token in self._dead else abi.BAD_PARAMETER
        status = self._surviving(lambda: handle.skel.close(handle.entry, handle.value))
        self._release()
        return status

    def end(self) -> None:
        self._dead.update(self._handles)
        self._handles.clear()
        self._skels.clear()
        if self._machine is not None:
            for descriptor in list(self._machine.descriptors):
                self.unmap(descriptor)
            self._machine.close()
            self._machine = None

    def _load(self, path: Path, stack_bytes: int) -> Skel:
        if path not in self._skels:
            library = SharedObject.read(path)
            self._machine = self._machine or Machine(ieee_fp=self._ieee_fp, stack_bytes=stack_bytes)
            self._skels[path] = Skel(self._machine, library, library.signature)
        return self._skels[path]

    def _release(self) -> None:
        """Unload the libraries that no handle holds. The last one takes the process with it."""
        for path, skel in list(self._skels.items()):
            if not any(handle.skel is skel for handle in self._handles.values()):
                try:
                    skel.machine.unload(self._skels.pop(path).module)
                except HvxError as error:
                    _report(error)
        if not self._skels:
            self.end()

    def _surviving(self, call: Callable[[], int]) -> int:
        try:
            return call()
        except HvxError as error:
            _report(error)
            if not isinstance(error, SimulationError):
                return abi.BAD_PARAMETER
            self.end()
            return abi.CRASHED


def _find(file_name: str, search: str, folder: str) -> Path:
    for entry in search.split(";"):
        if os.path.isfile(path := Path(folder, entry, file_name)):
            return path.resolve()
    advice = "; its folders are separated by ';', not ':'" if ":" in search else ""
    raise HvxError(f"{file_name} is not on the search path {search!r}: set ADSP_LIBRARY_PATH{advice}")


class Shim:
    """While this is open, a program started with `environment` reaches the simulator."""

    def __init__(self, *, ieee_fp: bool = False, arch: int = 73) -> None:
        self._library = build_shim()
        self._arch = arch
        self._ieee_fp = ieee_fp
        self._folder = tempfile.TemporaryDirectory(prefix="hvx-")
        self._address = os.path.join(self._folder.name, "dsp")
        self._simulating = threading.Lock()
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._listener.bind(self._address)
        except OSError as error:
            self.close()
            raise HvxError(f"cannot listen at {self._address}: {error}; set TMPDIR to a short path") from None
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base`, with the shim first for the loader, the linker and the C compiler."""
        folder = self._library.parent
        firsts = {"LD_LIBRARY_PATH": folder, "LIBRARY_PATH": folder, "CPATH": C_FOLDER}
        paths = {
            name: os.pathsep.join(filter(None, (str(first), base.get(name))))
            for name, first in firsts.items()
        }
        return {**base, **paths, "HVXDSL_SHIM_SOCKET": self._address, "HVXDSL_SHIM_ARCH": str(self._arch)}

    @property
    def busy(self) -> bool:
        return self._simulating.locked()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def __enter__(self) -> Shim:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        process = _DspProcess(self._ieee_fp)
        with client, client.makefile("rb") as stream, contextlib.suppress(EOFError, ConnectionError):
            while True:
                self._answer(process, stream, client)
        with self._simulating:
            process.end()

    def _answer(self, process: _DspProcess, stream: io.BufferedIOBase, client: socket.socket) -> None:
        def read(size: int) -> bytes:
            if len(data := stream.read(size)) < size:
                raise EOFError
            return data

        operation, token, word, size = struct.unpack("=4I", read(16))
        payload = read(size)
        rows = [*struct.iter_unpack("=3IiI", payload if operation == _INVOKE else b"")]
        buffers = [
            Buffer(read(length) if sent else length, misalign=misalign)
            if descriptor < 0
            else process.mapped(descriptor, offset, length)
            for length, misalign, sent, descriptor, offset in rows
        ]
        with self._simulating:
            if operation == _OPEN:
                uri, search, folder = map(os.fsdecode, payload.split(b"\0"))
                status, token = process.open(uri, search, folder, stack_bytes=word)
            elif operation == _CLOSE:
                status = process.close(token)
            elif operation == _MAP:
                status = process.map(int.from_bytes(payload, sys.byteorder), token, word)
            elif operation == _UNMAP:
                status = process.unmap(token)
            else:
                status = process.invoke(token, word, buffers)
        client.sendall(struct.pack("=2I", status, token))
        outputs = [*zip(buffers, rows, strict=True)][abi.Scalars.of(word).inputs :]
        for buffer, (_, _, is_shared, _, _) in outputs:
            if isinstance(buffer, Buffer) and (status == abi.OK or is_shared):
                client.sendall(buffer.bytes.data)
