"""The firmware's functions, against the host's C library where it has them."""

import ctypes
import errno
import math
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

from hvxdsl.sim import Machine, SimulationError
from hvxdsl.skel.abi import TICKS_PER_SECOND
from tests.sim.guest import Guest, fault, object_file

LIBC = ctypes.CDLL(None)


@pytest.fixture
def guest():
    return Guest()


FORMATS = [
    (b"%d|%5d|%-5d|%05d|%+d|% d|%.3d|%.0d|%8.3d", [-7, 42, 42, -42, 3, 3, 5, 0, -5]),
    (b"%u|%x|%#x|%#X|%#o|%#010x|%hhd|%hu|%c|%%", [-1, 255, 0, 255, 8, 171, 200, 70000, 65]),
    (b"%d|%lld|%llx|%*d|%-*d|%.*f", [1, np.int64(-(1 << 40)), np.int64(-1), 4, 7, 3, 8, 1, np.float64(0.25)]),
    (b"%f|%.2e|%g|%G|%+08.2f|%#.0f|%5f", [*np.array([1.5, -12345.678, 1e-5, 1e20, 3.14159, 2, -np.inf])]),
    (b"%a|%A|%.1a|%.0a|%#a|%012.2a|%.15a", [*np.array([0.1, -255.5, 1.96875, 2.5, 0, 3, 5e-324])]),
    (b"%s|%8s|%-4s|%.2s", [b"abc", b"right", b"l", b"cut"]),
]


@pytest.mark.parametrize(("template", "values"), FORMATS)
@pytest.mark.parametrize("size", [200, 9])
def test_formatting_matches_the_hosts(guest, template, values, size):
    as_c = {np.int64: ctypes.c_int64, np.float64: ctypes.c_double}
    expected, output = ctypes.create_string_buffer(size), guest.text(b"", size)
    LIBC.snprintf.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
    length = LIBC.snprintf(expected, size, template, *(as_c.get(type(v), lambda v: v)(v) for v in values))
    # Three more words fill the registers, since variadic arguments are all on the stack.
    assert guest.snprintf(output, size, template, 0, 0, 0, *values) == length
    assert output.bytes.tobytes() == expected.raw


@pytest.mark.parametrize(
    "text", [b"42", b"  -0x1Fz", b"017", b"+", b"0x", b"9" * 30, b"-" + b"9" * 30, b"zz"]
)
def test_conversions_match_the_hosts(guest, text):
    source, end, host_end = guest.text(text), guest.machine.allocate(4), ctypes.c_char_p()
    for name, result, bases in (
        ("strtoll", ctypes.c_uint64, (0, 10, 36)),
        ("strtoull", ctypes.c_uint64, (16,)),
    ):
        getattr(LIBC, name).restype = result
        for base in bases:
            assert guest.call(name, source, end, base).value64 == getattr(LIBC, name)(
                text, ctypes.byref(host_end), base
            )
            assert text[end.bytes.view("u4")[0] - source.address :] == host_end.value
    LIBC.strtod.restype = ctypes.c_double
    assert np.uint64(guest.call("strtod", source, 0).value64).view("f8") == LIBC.strtod(text, None)


def test_strings(guest):
    text = guest.text(b"hello", 12)
    assert (guest.strlen(text), guest.strnlen(text, 3), guest.strspn(text, b"eh"), guest.atoi(b" 12x")) == (
        5,
        3,
        2,
        12,
    )
    found = (
        guest.strchr(text, 108),
        guest.strrchr(text, 108),
        guest.strstr(text, b"lo"),
        guest.memchr(text, 111, 99),
    )
    assert [address - text.address for address in found] == [2, 3, 3, 4] and guest.strchr(text, 122) == 0
    assert (guest.strcmp(text, b"help"), guest.strncmp(text, b"help", 3), guest.memcmp(b"b", b"a", 1)) == (
        2**32 - 1,
        0,
        1,
    )
    guest.strcat(text, b" you")
    guest.memmove(text.address + 1, text, 3)
    assert guest.strlcat(text, b"rself", 12) == 14 and text.bytes.tobytes() == b"hhelo yours\0"
    guest.strncpy(text, b"ab", 4)
    guest.memset(text.address + 5, 46, 2)
    assert text.bytes.tobytes() == b"ab\0\0o..ours\0"
    with fault("out-of-bounds", "in strcpy: write of 13 bytes"):
        guest.strcpy(text, b"twelve bytes")
    guest.memset(text, 1, 12)
    with fault("out-of-bounds", "in strlen"):
        guest.strlen(text)


@pytest.mark.parametrize("prefix", ["", "__wrap_"])
def test_heap_blocks_are_guarded(guest, prefix):
    block = guest.call(f"{prefix}malloc", 10).value
    guest.machine.write(block, b"0123456789")
    with fault("out-of-bounds", "offset 0 of 'heap block'"):
        guest.memset(block, 0, 11)
    larger = guest.call(f"{prefix}realloc", block, 20).value
    assert guest.machine.read(larger, 10) == b"0123456789"
    with fault("bad-free"):
        guest.call(f"{prefix}free", block)
    assert guest.machine.read(guest.calloc(3, 5), 15) == bytes(15)
    assert guest.memalign(1 << 16, 5) % (1 << 16) == 0 and guest.malloc(0) != guest.malloc(0)
    assert guest.malloc(0xFFFF_FFFF) == guest.calloc(1 << 20, 1 << 20) == 0


def test_vtcm_is_granted_until_it_runs_out(guest):
    attributes, result = guest.machine.allocate(160), guest.machine.allocate(8)
    guest.compute_resource_attr_init(attributes)
    guest.compute_resource_attr_set_vtcm_param_v2(attributes, 6 << 20, 0, 0)
    context = guest.compute_resource_acquire(attributes, 1000)
    guest.compute_resource_attr_get_vtcm_ptr_v2(attributes, result, result.address + 4)
    address, size = result.bytes.view("u4").tolist()
    assert context and size == 6 << 20 and guest.machine.read(address + size - 1, 1) == b"\xfe"
    assert guest.HAP_request_VTCM(3 << 20, 0) == 0
    assert guest.compute_resource_release(context) == 0 and guest.HAP_request_VTCM(3 << 20, 0)


def test_vtcm_may_be_granted_in_part(guest):
    attributes, result = guest.machine.allocate(64), guest.machine.allocate(8)
    assert guest.HAP_request_VTCM(5 << 20, 0)
    for least, granted in ((0, 0), (4 << 20, 0), (1 << 20, 3 << 20)):
        guest.compute_resource_attr_init(attributes)
        guest.compute_resource_attr_set_vtcm_param_v2(attributes, 6 << 20, 0, least)
        assert bool(guest.compute_resource_acquire(attributes, 0)) == bool(granted)
        guest.compute_resource_attr_get_vtcm_ptr_v2(attributes, result, result.address + 4)
        assert result.bytes.view("u4")[1] == granted


def test_resource_attributes_are_cleared_only_as_far_as_they_reach(guest):
    attributes = guest.text(b"x" * 200)
    assert guest.compute_resource_attr_init(attributes) == 0
    assert attributes.bytes[:200].tobytes() == bytes(64) + b"x" * 136
    assert guest.compute_resource_attr_init_v2(attributes, 160, 0x300) == 0
    assert attributes.bytes[:200].tobytes() == bytes(160) + b"x" * 40


def test_a_buffer_is_found_by_its_descriptor(guest):
    weights, result = guest.machine.allocate(8192, writable=False), guest.machine.allocate(16)
    assert guest.HAP_mmap_get(7, result, 0) == guest.HAP_mmap_put(7) == 0x48
    guest.machine.descriptors[7] = weights
    assert guest.HAP_mmap_get(7, result, 0) == guest.HAP_mmap_get(7, result, result.address + 8) == 0
    assert result.bytes.view("u4")[[0, 2, 3]].tolist() == [weights.address, weights.address, 0]
    assert [guest.HAP_mmap_put(7) for _ in range(3)] == [0, 0, 0x85]
    assert guest.HAP_mmap(0, 4096, 1, 0, 7, 4096) == weights.address + 4096
    assert [guest.HAP_munmap(weights.address + 4096, 4096) for _ in range(2)] == [0, 0x48]
    for size, rights, descriptor in ((8193, 1, 7), (0, 1, 7), (16, 3, 7), (16, 5, 7), (16, 1, 8)):
        assert guest.HAP_mmap(0, size, rights, 0, descriptor, 0) == 2**32 - 1


def test_logging_goes_by_lines_and_giving_up_is_a_fault(guest):
    guest.HAP_debug(b"hello", 1, b"a.c", 3)
    guest.printf(b"one\ntwo")
    assert guest.log == ["a.c:3: hello", "one", "two"]
    with fault("abort", "assertion failed: x > 0"):
        guest.call("__assert_fail", b"x > 0")
    with fault("division"):
        guest.call("__hexagon_divsi3", 1, 0)


def test_mathematics(guest):
    assert np.uint32(guest.expf(1.0)).view("f4") == np.float32(math.e)
    assert np.uint32(guest.roundf(-2.5)).view("f4") == -3
    assert np.uint64(guest.call("pow", np.float64(2), np.float64(0.5)).value64).view("f8") == math.sqrt(2)


@pytest.mark.parametrize(
    ("text", "template"),
    [
        (b"1.20.3", b"%d.%d.%d"),
        (b" ff -12 0x10", b"%x %hd %i"),
        (b"key=2.5e3;x", b"%[a-z]=%lf;%c"),
        (b"alpha beta 0.25%", b"%3s%*s %s %f%%"),
        (b"7 z", b"%lld%n %d"),
        (b"  ", b"%d"),
    ],
)
def test_scanning_matches_the_hosts(guest, text, template):
    ours, theirs = (
        [guest.machine.allocate(16) for _ in range(3)],
        [ctypes.create_string_buffer(16) for _ in range(3)],
    )
    LIBC.sscanf.argtypes = [ctypes.c_char_p] * 2
    assert guest.sscanf(text, template, 0, 0, 0, 0, *ours) == LIBC.sscanf(text, template, *theirs) % 2**32
    assert [target.bytes.tobytes() for target in ours] == [target.raw for target in theirs]


def test_tokens(guest):
    text = guest.text(b",a,,bc")
    found = [guest.strtok(start, b",") for start in (text, 0, 0, 0)]
    assert found == [text.address + 1, text.address + 4, 0, 0] and text.bytes.tobytes() == b",a\0,bc\0"


def test_imports_cannot_loop_or_nest_without_end():
    machine = Machine(
        packet_budget=500, imports={"again": lambda call: call.machine.call(call.u32(), entry).value}
    )
    with fault("budget"):
        machine.load(object_file("r31 = ##abs")).call("f")
    entry = machine.load(object_file("jump again")).symbol("f")
    with fault("stack-overflow", "callbacks nest"):
        machine.call(entry, entry)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("__extendhfsf2", [0xC100], 0xC0200000),
        ("__truncsfhf2", [1 + 3 * 2.0**-11], 0x3C02),
        ("__truncsfhf2", [1e9], 0x7C00),
        ("__truncdfhf2", [np.float64(1 + 2.0**-11 + 2.0**-40)], 0x3C01),
        ("ldexpf", [1.5, -2], 0x3EC00000),
        ("lrintf", [-2.5], 2**32 - 2),
        ("lround", [np.float64(2.5)], 3),
        ("erff", [math.inf], 0x3F800000),
    ],
)
def test_conversions_and_scaling(guest, name, arguments, expected):
    assert guest.call(name, *arguments).value == expected


def test_imports_that_fill_in_a_word(guest):
    word = guest.text(b"", 4)
    assert guest.frexpf(24.0, word) == 0x3F400000 and word.bytes[0] == 5
    assert guest.qurt_sysenv_get_max_hw_threads(word) == 0 and word.bytes[0] == 4


def test_a_seed_repeats_its_random_numbers(guest):
    def draws(seed):
        guest.srand(seed)
        return [guest.rand() for _ in range(3)]

    assert draws(7) == draws(7) != draws(8)


def test_a_number_out_of_range_sets_errno(guest):
    place = guest.call("_Geterrno").value
    for name, text, overflows in (
        ("strtol", b"-2147483648", False),
        ("strtol", b"2147483648", True),
        ("strtoul", b"4294967296", True),
        ("strtof", b"-Infinity", False),
        ("strtof", b"1e39", True),
    ):
        guest.machine.write(place, bytes(4))
        guest.call(name, text, 0, 10)
        assert guest.machine.read(place, 1)[0] == overflows * errno.ERANGE
    LIBC.strerror.restype = ctypes.c_char_p
    message = LIBC.strerror(errno.ERANGE) + b"\0"
    assert guest.machine.read(guest.strerror(errno.ERANGE), len(message)) == message


def test_a_freed_block_is_named_as_such(guest):
    block = guest.malloc(40)
    guest.free(block)
    with fault("out-of-bounds", r"offset 8 of 'heap block' \(40 bytes\), which has been freed"):
        guest.memset(block + 8, 0, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_huge_block_costs_the_host_only_what_is_touched(guest):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    guest.realloc(guest.malloc(1), 2)
    before, block = resident_bytes(), guest.malloc(1 << 28)
    guest.machine.write(block + (1 << 27), b"kept")
    block = guest.realloc(block, 1 << 29)
    assert guest.machine.read(block + (1 << 27), 4) + guest.machine.read(block, 1) == b"kept\x7f"
    assert resident_bytes() - before < 1 << 26
    with fault("abort", "bad_alloc"):
        guest.call("_Znwj", 1 << 31)
    assert guest.call("_ZnwjRKSt9nothrow_t", 1 << 31, 0).value == 0


def test_a_replacement_also_answers_to_its_wrapped_name():
    module = Machine(imports={"malloc": lambda call: 77}).load(object_file("jump __wrap_malloc"))
    assert module.call("f", 1).value == 77


def test_clocks_follow_the_modelled_cycles(guest):
    time = guest.machine.allocate(8)
    guest.usleep(1_500_000)
    guest.clock_gettime(0, time)
    assert time.bytes.view("u4").tolist() == pytest.approx([1, 500_000_000], rel=1e-4)
    assert guest.HAP_perf_get_qtimer_count() == pytest.approx(1.5 * TICKS_PER_SECOND, rel=1e-4)


def test_no_arguments_make_an_import_fail_in_python():
    rng, machine = np.random.default_rng(4), Machine(packet_budget=1000, log=len)
    data, entry = machine.allocate(256), machine.load(object_file("nop")).symbol("f")
    words = [0, 1, 8, 0x7F80_0000, 0x7FF8_0000, 0x8000_0000, 0xFFFF_FFFF, entry, *[data.address] * 4]
    outcomes = set()
    for name in {function: name for name, function in machine._firmware.functions.items()}.values():
        for _ in range(12):
            data.bytes.view("u4")[:] = rng.choice(words, 64)
            try:
                machine.call(machine._resolve(name), *rng.choice(words, 8).tolist())
            except SimulationError as error:
                outcomes.add(error.kind)
    assert outcomes >= {"out-of-bounds", "bad-free", "abort"}


@pytest.mark.parametrize(("address", "count"), [(np.uint32(0), 1), (0, -1), (0, np.uint32(1 << 30))])
def test_an_import_may_take_its_bounds_from_guest_memory(address, count):
    machine = Machine(imports={"peek": lambda call: call.array(address, "i4", count).size})
    with fault("out-of-bounds", "null pointer" if count > 0 else "-1 elements"):
        machine.load(object_file("jump peek")).call("f")
