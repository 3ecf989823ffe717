"""Calls the DSP of the machine that we run on, through its libcdsprpc.so."""

from __future__ import annotations

import ctypes
import functools
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from hvxdsl.elf.shared import SharedObject
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import transport
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.transport import Capabilities, Outcome, Timing
from hvxdsl.files import write_file
from hvxdsl.skel import abi

_CANDIDATES = ("libcdsprpc.so", "libcdsprpc.so.1", "/vendor/lib64/libcdsprpc.so")
_UNSIGNED_MODULE_REQUEST = _CAPABILITY_REQUEST = 2
_SYSTEM_HEAP, _CACHED = 25, 1


class _RemoteBuffer(ctypes.Structure):
    _fields_ = (("pointer", c_void_p), ("length", c_size_t))


_PROTOTYPES: dict[str, tuple[type | None, tuple[type, ...]]] = {
    "remote_session_control": (c_uint32, (c_uint32, c_void_p, c_uint32)),
    "remote_handle_control": (c_uint32, (c_uint32, c_void_p, c_uint32)),
    "remote_handle64_open": (c_uint32, (c_char_p, c_void_p)),
    "remote_handle64_invoke": (c_uint32, (c_uint64, c_uint32, c_void_p)),
    "remote_handle64_close": (c_uint32, (c_uint64,)),
    "rpcmem_alloc": (c_void_p, (c_int, c_uint32, c_int)),
    "rpcmem_free": (None, (c_void_p,)),
}


class _Driver:
    """There is one per process, because the host library reads its search path once."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="hvx-")
        inherited = os.environ.get("DSP_LIBRARY_PATH") or os.environ.get("ADSP_LIBRARY_PATH")
        search = ";".join(filter(None, (self.folder.name, inherited, transport.SYSTEM_SEARCH_PATH)))
        os.environ["ADSP_LIBRARY_PATH"] = os.environ["DSP_LIBRARY_PATH"] = search
        try:
            self.api = _load_host_library()
        except HvxError:
            self.folder.cleanup()
            raise
        request = (c_int * 2)(transport.CDSP_DOMAIN, 1)
        self.unsigned_status = self.api.remote_session_control(_UNSIGNED_MODULE_REQUEST, request, 8)


def _load_host_library() -> ctypes.CDLL:
    chosen = os.environ.get("HVXDSL_CDSPRPC")
    failures = []
    for candidate in (chosen,) if chosen else _CANDIDATES:
        try:
            api = ctypes.CDLL(candidate)
            for name, (result, arguments) in _PROTOTYPES.items():
                function = getattr(api, name)
                function.restype, function.argtypes = result, arguments
        except (OSError, AttributeError) as error:
            failures.append(str(error))
        else:
            return api
    raise HvxError(
        f"this machine has no usable FastRPC library ({failures[0]}); on a Snapdragon set HVXDSL_CDSPRPC to "
        "the path of libcdsprpc.so, and elsewhere use --device sim or adb"
    )


_driver = functools.cache(_Driver)


class LocalTransport:
    def __init__(self, library: SharedObject, entry: str) -> None:
        self._driver = _driver()
        self._api = self._driver.api
        self._name = library.name
        folder, file_name = Path(self._driver.folder.name), transport.library_file_name(entry)
        # The DSP would take a second library of one name for the first.
        while (folder / file_name).exists():
            file_name = file_name.replace("lib", "lib_", 1)
        self._file = folder / file_name
        self._uri = abi.uri(file_name, entry).encode()
        self._handle: int | None = None
        write_file(self._file, library.content)
        try:
            self._open()
        except HvxError:
            self.close()
            raise

    def invoke(self, scalars: int, buffers: Sequence[Buffer], timing: Timing) -> Outcome:
        arguments = (_RemoteBuffer * len(buffers))()
        with ExitStack() as stack:
            blocks = [self._share(buffer, stack) for buffer in buffers]
            for argument, buffer, block in zip(arguments, buffers, blocks, strict=True):
                argument.pointer = None if buffer.null else block + buffer.start
                argument.length = len(buffer)
            seconds, ticks = [], []
            for _ in range(timing.repeats):
                if timing.cold:
                    self._close_handle()
                start = time.perf_counter()
                status = self._api.remote_handle64_invoke(self._open(), scalars, arguments)
                seconds.append(time.perf_counter() - start)
                if status != abi.OK:
                    break
                if timing.tick_buffer is not None:
                    readings = ctypes.string_at(arguments[timing.tick_buffer].pointer, abi.TICK_BYTES)
                    ticks.append(transport.elapsed_ticks(readings))
            for buffer, block in zip(buffers, blocks, strict=True):
                ctypes.memmove(buffer.block.ctypes.data, block, buffer.block.size)
        if status == abi.CRASHED:
            # The handle died with the DSP's process.
            self._close_handle()
        return Outcome(status, tuple(seconds), tuple(ticks))

    def capabilities(self) -> Capabilities:
        answers = []
        for attribute in transport.CAPABILITY_ATTRIBUTES:
            request = (c_uint32 * 3)(transport.CDSP_DOMAIN, attribute, 0)
            refused = self._api.remote_handle_control(_CAPABILITY_REQUEST, request, 12)
            answers.append(None if refused else request[2])
        return Capabilities.of(answers, simulated=hasattr(self._api, "hvxdsl_shim"))

    def close(self) -> None:
        self._close_handle()
        self._file.unlink(missing_ok=True)

    def _open(self) -> int:
        if self._handle is None:
            handle = c_uint64()
            if status := self._api.remote_handle64_open(self._uri, byref(handle)):
                raise transport.open_error(self._name, status, self._driver.unsigned_status)
            self._handle = handle.value
        return self._handle

    def _close_handle(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            self._api.remote_handle64_close(handle)

    def _share(self, buffer: Buffer, stack: ExitStack) -> int:
        """A copy of the buffer and its guards in memory that the DSP can map."""
        size = buffer.block.size
        block: int | None = self._api.rpcmem_alloc(_SYSTEM_HEAP, _CACHED, size) if size < 2**31 else None
        if not block:
            raise HvxError(f"rpcmem_alloc cannot give {size:,} bytes for {buffer.name or 'a buffer'}")
        stack.callback(self._api.rpcmem_free, block)
        ctypes.memmove(block, buffer.block.ctypes.data, size)
        return block
