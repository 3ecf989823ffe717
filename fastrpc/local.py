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

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import transport
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.transport import Capabilities, Opening, Outcome, Timing
from hvxdsl.files import write_file
from hvxdsl.skel import abi

_CANDIDATES = ("libcdsprpc.so", "libcdsprpc.so.1", "/vendor/lib64/libcdsprpc.so")
_UNSIGNED_MODULE_REQUEST = _CAPABILITY_REQUEST = 2
_SYSTEM_HEAP, _CACHED, _MAP_STATIC = 25, 1, 0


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
# Older host libraries lack these, and can still run a library that has no weights.
_MAPPING_PROTOTYPES: dict[str, tuple[type | None, tuple[type, ...]]] = {
    "rpcmem_to_fd": (c_int, (c_void_p,)),
    "fastrpc_mmap": (c_uint32, (c_int, c_int, c_void_p, c_int, c_size_t, c_int)),
    "fastrpc_munmap": (c_uint32, (c_int, c_int, c_void_p, c_size_t)),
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
        self.transports: set[LocalTransport] = set()
        request = (c_int * 2)(transport.CDSP_DOMAIN, 1)
        self.unsigned_status = self.api.remote_session_control(_UNSIGNED_MODULE_REQUEST, request, 8)


def _load_host_library() -> ctypes.CDLL:
    chosen = os.environ.get("HVXDSL_CDSPRPC")
    failures = []
    for candidate in (chosen,) if chosen else _CANDIDATES:
        try:
            api = ctypes.CDLL(candidate)
            mapping = _MAPPING_PROTOTYPES if hasattr(api, "fastrpc_mmap") else {}
            for name, (result, arguments) in (_PROTOTYPES | mapping).items():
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
    def __init__(self, opening: Opening) -> None:
        self._driver = _driver()
        self._api = self._driver.api
        self._opening = opening
        self._weights: _RemoteBuffer | None = None
        self._handle: int | None = None
        self._has_died = False
        opening.check_chip(self.capabilities())
        folder, file_name = Path(self._driver.folder.name), opening.file_name
        # The DSP would take a second library of one name for the first.
        while (folder / file_name).exists():
            file_name = file_name.replace("lib", "lib_", 1)
        self._uri = opening.uri(file_name).encode()
        with ExitStack() as cleanup:
            write_file(folder / file_name, opening.library.content)
            cleanup.callback((folder / file_name).unlink, missing_ok=True)
            if opening.weights is not None:
                if not hasattr(self._api, "fastrpc_mmap"):
                    raise opening.weights_error(abi.UNSUPPORTED)
                block = self._share(np.frombuffer(opening.weights, np.uint8), "the weights", cleanup)
                self._weights = _RemoteBuffer(block, len(opening.weights))
            cleanup.callback(self._close_handle)
            self._open()
            self._cleanup = cleanup.pop_all()
        self._driver.transports.add(self)

    def invoke(self, scalars: int, buffers: Sequence[Buffer], timing: Timing) -> Outcome:
        if self._has_died:
            self._opening.check_reopening()
        arguments = (_RemoteBuffer * len(buffers))()
        with ExitStack() as stack:
            blocks = [self._share(buffer.block, buffer.name or "a buffer", stack) for buffer in buffers]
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
        if abi.is_fatal(status):
            # The driver starts a new process only once every handle of the dead one is closed.
            for each in list(self._driver.transports):
                each._has_died = True
                each._close_handle()
        return Outcome(status, tuple(seconds), tuple(ticks))

    def capabilities(self) -> Capabilities:
        answers = []
        for attribute in transport.CAPABILITY_ATTRIBUTES:
            request = (c_uint32 * 3)(transport.CDSP_DOMAIN, attribute, 0)
            refused = self._api.remote_handle_control(_CAPABILITY_REQUEST, request, 12)
            answers.append(None if refused else request[2])
        return Capabilities.of(answers, simulated=hasattr(self._api, "hvxdsl_shim"))

    def close(self) -> None:
        self._driver.transports.discard(self)
        self._cleanup.close()

    def _open(self) -> int:
        if self._handle is not None:
            return self._handle
        handle, api, weights = c_uint64(), self._api, self._weights
        if status := api.remote_handle64_open(self._uri, byref(handle)):
            hint = "The loader's reason is in logcat, or in the system's journal."
            raise self._opening.error(status, self._driver.unsigned_status, hint)
        self._handle = handle.value
        if weights is not None:
            status = api.fastrpc_mmap(*self._mapping(weights), 0, weights.length, _MAP_STATIC)
            if status := status or api.remote_handle64_invoke(handle, abi.BIND, byref(weights)):
                self._close_handle()
                raise self._opening.weights_error(status)
        return handle.value

    def _close_handle(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            if self._weights is not None:
                self._api.fastrpc_munmap(*self._mapping(self._weights), self._weights.length)
            self._api.remote_handle64_close(handle)

    def _mapping(self, memory: _RemoteBuffer) -> tuple[int, int, int]:
        return transport.CDSP_DOMAIN, self._api.rpcmem_to_fd(memory.pointer), memory.pointer

    def _share(self, content: NDArray[np.uint8], name: str, stack: ExitStack) -> int:
        """A copy in memory that the DSP can map."""
        size = content.size
        block: int | None = self._api.rpcmem_alloc(_SYSTEM_HEAP, _CACHED, size) if size < 2**31 else None
        if not block:
            raise HvxError(f"rpcmem_alloc cannot give {size:,} bytes for {name}")
        stack.callback(self._api.rpcmem_free, block)
        ctypes.memmove(block, content.ctypes.data, size)
        return block
