"""One loop for each constant, in the assembly of harness.s.

Each loop's time rises or falls steadily with its constant, and otherwise depends mostly on earlier ones.
"""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.timing.records import LINE_BYTES

_KIB, _MIB = 1 << 10, 1 << 20
# More than any L2 that the model takes.
_SWEEP_BYTES = 4 * _MIB + 512 * _KIB
_SWEEP_LINES = _SWEEP_BYTES // LINE_BYTES
# Lines this far apart share a set.
_SET_STRIDE, _RIVALS = 512 * _KIB, 32
_JUNK, DATA = _MIB, 6 * _MIB
ARENA_BYTES, VTCM_BYTES = DATA + _RIVALS * _SET_STRIDE, _MIB
_NOP_WORD = 0x7F00C000


class Loop(NamedTuple):
    """Only `body` is timed. It does so many `units` of what a report calls `unit`."""

    unit: str
    units: int
    body: str
    before: str = ""
    after: str = ""


class Experiment(NamedTuple):
    """What counts is the loop's time less the baseline's, which keeps out errors common to both."""

    loop: Loop
    baseline: Loop | None = None


def _repeat(trips: int, *lines: str) -> str:
    *first, last = lines
    return "\n".join([f"r28 = ##{trips}", "loop0(1f,r28)", "1:", *first, f"{{ {last} }}:endloop0\n"])


def _outer(trips: int, *lines: str) -> str:
    """Round an inner loop or an import."""
    closing = "r26 = add(r26,#-1)\n{ p1 = cmp.eq(r26,#0); if (!p1.new) jump:t 8b }\n"
    return "\n".join([f"r26 = ##{trips}", "8:", *lines, closing])


def _warm(unit: str, count: int, body: str, before: str = "", after: str = "") -> Loop:
    """It runs once beforehand, to fill the caches and predictors."""
    return Loop(unit, count, body, f"{before}\n{body}", after)


def _packets(*packets: str, before: str = "") -> Experiment:
    trips, group = 64, packets * (16 // len(packets))
    body = _repeat(trips, *(f"{{ {each} }}" for each in group[:-1]), group[-1])
    return Experiment(_warm("packet", trips * len(group), body, before))


def _jumps(offset: int) -> Loop:
    """To packets of 8 bytes, each `offset` bytes past a multiple of 16."""
    hops = f"2: {{ nop; jump 2f }}\n.word {_NOP_WORD}, {_NOP_WORD}\n" * 16
    start = f"jump 2f\n.p2align 4\n.fill {offset // 4}, 4, {_NOP_WORD}"
    return _warm("jump", 64 * 16, _outer(64, start, hops, "2: nop"))


def _branches(mask: int) -> Loop:
    """On a bit of a random number, or with a mask of 0 always the same way. Both ways are as long."""
    step = ["r0 = mpyi(r0,r1)", "r0 = add(r0,#12345)", "r3 = and(r0,r2)", "p0 = cmp.eq(r3,#0)", "nop"]
    body = _repeat(4096, *step, "if (!p0) jump:nt 2f", "2: nop", "nop")
    return _warm("branch", 4096, f"r0 = #1\nr1 = ##1103515245\nr2 = ##{mask}\n{body}")


def _loops(inner: str) -> Loop:
    return _warm("loop", 256, _outer(256, inner))


def _sweep(start: str, access: str, lines: int = _SWEEP_LINES) -> str:
    return f"r0 = {start}\n" + _repeat(lines // 8, *[access] * 8)


_READ, _WRITE = "v0 = vmem(r0++#1)", "vmem(r0++#1) = v0"
_EVICT = _sweep(f"add(r16,##{_JUNK})", _READ)


def _cold(unit: str, count: int, body: str, before: str = "") -> Loop:
    return Loop(unit, count, body, _EVICT + before)


def _one_by_one(lines: int, stride: int, load: str = "v0 = vmem(r0+#0)\ndrain") -> str:
    """From r0 on. No miss overlaps another."""
    return _repeat(lines, load, f"r0 = add(r0,##{stride})")


def _misses(load: str) -> Experiment:
    # A stride that no prefetcher follows, within few pages.
    return Experiment(_cold("miss", 256, "r0 = r27\n" + _one_by_one(256, 5 * LINE_BYTES, load)))


def _fetch(lines: int) -> str:
    """From r1 on."""
    box = f"r5 = #{LINE_BYTES}\nr4 = ##{LINE_BYTES << 16 | lines}"
    return f"{box}\nl2fetch(r1,r5:4)\nr1 = add(r1,##{lines * LINE_BYTES})"


def _prefetch_queue() -> Experiment:
    """Many requests at once. Only those that the queue keeps spare a miss."""
    requests, lines = 17, 32
    fetch = "r1 = r27\n" + _repeat(requests, _fetch(lines), "nop") + _repeat(600, "pause(#255)", "nop", "nop")
    count = requests * lines
    read = "r0 = r27\n" + _one_by_one(count, LINE_BYTES)
    return Experiment(_cold("line", count, read, fetch), _cold("line", count, read))


def _prefetched_stream() -> Experiment:
    pieces, lines = 32, 128
    read = _repeat(lines // 8, *[_READ] * 8)
    body = "r0 = r27\nr1 = r27\n" + _fetch(lines) + "\n" + _outer(pieces, _fetch(lines), read)
    return Experiment(_cold("line", pieces * lines, body))


def _capacity() -> Experiment:
    """Going back over a sweep, as many lines hit as L2 holds."""
    back = _sweep(f"add(r27,##{_SWEEP_BYTES - LINE_BYTES})", "v0 = vmem(r0++#-1)")
    return Experiment(
        _cold("line", _SWEEP_LINES, back, _sweep("r27", _READ)), _cold("line", _SWEEP_LINES, back)
    )


def _ways() -> Experiment:
    """The same among lines of one set, for several sets."""
    sets = 16

    def walk(first: int, stride: int) -> str:
        return _outer(
            sets, "r0 = addasl(r27,r26,#7)", f"r0 = add(r0,##{first})", _one_by_one(_RIVALS, stride)
        )

    back = walk((_RIVALS - 1) * _SET_STRIDE, -_SET_STRIDE)
    return Experiment(
        _cold("line", sets * _RIVALS, back, walk(0, _SET_STRIDE)), _cold("line", sets * _RIVALS, back)
    )


def _copy(size: int) -> str:
    """From r27 to VTCM, moving r27 on."""
    return f"""r1 = add(r16,#DESCRIPTOR)
        {{ memw(r1+#0) = #0; memw(r1+#8) = r27 }}
        {{ memw(r1+#4) = ##{size}; memw(r1+#12) = r17 }}
        release(r1):at
        dmstart(r1)
        r0 = dmwait
        r27 = add(r27,##{size + 4 * LINE_BYTES})"""


# Offsets in v1 at which no two lanes want one bank, and the region's last in m0.
_LANES = (
    "{ r0 = add(r16,#OFFSETS); r1 = #0 }\n"
    + _repeat(32, "memw(r0++#4) = r1; r1 = add(r1,#8)")
    + "{ v1 = vmem(r0+#-1); r1 = #1023; r2 = add(r17,#1024) }\nm0 = r1\n"
)


def _gather(line: int) -> str:
    return f"{{ vtmp.w = vgather(r17,m0,v1.w).w; vmem(r2+#{line}) = vtmp.new }}"


def _indexed(unit: str, count: int, *lines: str) -> Experiment:
    return Experiment(_warm(unit, 64 * count, _repeat(64, *lines, "nop"), _LANES))


def _memcpy(size: int) -> str:
    return f"{{ r0 = r17; r1 = r27; r2 = ##{size} }}\ncall memcpy@PLT"


_PING = """{ r0 = add(r16,#PING); r1 = #1 }
    call qurt_sem_add@PLT
    r0 = add(r16,#PONG)
    call qurt_sem_down@PLT"""
_FULL = "v{0}.w = vadd(v16.w,v17.w); v{1}.w = vsub(v16.w,v17.w); v{2} = vor(v16,v17); v{3} = vxor(v16,v17)"

CLOCK = Loop("pause", 40_000, _repeat(5000, *["pause(#255)"] * 8, "nop"))
# It leaves the firmware's answer in the place of its cycles.
CONTEXTS = Loop("", 1, "", after="call qurt_hvx_get_units@PLT\nr0 = extractu(r0,#8,#8)\nmemw(r20+#0) = r0")
EXPERIMENTS = {
    "vector_issue": _packets(*(f"v{n}.w = vadd(v16.w,v17.w)" for n in range(8))),
    "full_packet": _packets(*(_FULL.format(*range(n, n + 4)) for n in range(0, 16, 4))),
    "qfloat_latency": _packets(
        "v2.qf32 = vadd(v2.qf32,v1.sf)", before="v1 = #0\nv2.qf32 = vadd(v1.sf,v1.sf)"
    ),
    "unaligned_access": _packets(*(f"v{n} = vmemu(r1+#{n})" for n in range(8)), before="r1 = add(r17,#4)"),
    "extract_latency": Experiment(_warm("extraction", 256, _repeat(256, "drain", "nop"))),
    "straddling_target": Experiment(_jumps(12), _jumps(0)),
    "loop_set_up": Experiment(
        _loops("loop0(2f,#4)\nnop\n2: { nop }:endloop0"), _loops("\n".join(["nop"] * 6))
    ),
    "misprediction": Experiment(_branches(1 << 30), _branches(0)),
    "miss_latency": _misses("v0 = vmem(r0+#0)\ndrain"),
    "scalar_miss_latency": _misses("r1 = memw(r0+#0)\nr1 = and(r1,#0)\nr0 = add(r0,r1)"),
    "prefetch_queue": _prefetch_queue(),
    "read_bandwidth": _prefetched_stream(),
    "vector_queue": Experiment(_cold("line", 4096, _sweep("r27", _READ, 4096))),
    "l2_kib": _capacity(),
    "l2_ways": _ways(),
    "write_bandwidth": Experiment(
        Loop("line", 8192, _sweep("r27", _WRITE, 8192), _EVICT + _sweep(f"add(r16,##{_JUNK})", _WRITE))
    ),
    "dma_bandwidth": Experiment(_cold("line", VTCM_BYTES // LINE_BYTES, _copy(VTCM_BYTES))),
    "dma_latency": Experiment(_cold("copy", 32, _outer(32, _copy(LINE_BYTES)))),
    "gather_interval": _indexed("gather", 4, *map(_gather, range(4))),
    "gather_latency": _indexed("gather", 1, _gather(0), "v0 = vmem(r2+#0)", "drain"),
    "scatter_latency": _indexed("scatter", 1, "vscatter(r17,m0,v1.w).w = v1", "v0 = vmem(r17+#0)", "drain"),
    "import_call": Experiment(_warm("call", 32, _outer(32, _memcpy(0)))),
    "memcpy_line": Experiment(_cold("line", 1024, _memcpy(1024 * LINE_BYTES))),
    "thread_creation": Experiment(Loop("thread", 1, "create_thread", "prepare_thread 0", "join_thread")),
    "wake": Experiment(
        Loop("wake", 32, _outer(16, _PING), f"prepare_thread 17\ncreate_thread\n{_PING}", "join_thread")
    ),
}

_LOCK, _UNLOCK = (f"r0 = r21\ncall compute_resource_hmx_{action}@PLT\n" for action in ("lock", "unlock"))
_TAKE_HVX, _GIVE_HVX = "r0 = #1\ncall qurt_hvx_lock@PLT\n", "call qurt_hvx_unlock@PLT\n"
_TAKE_UNIT = f"{_LOCK}leave_unless_zero .Lgive_up\n"


def _matrix(unit: str, count: int, ranges: tuple[int, int], *packets: str) -> Experiment:
    """On zeros. r0 to r3 are the activations, the weights and their ranges. Clearing waits for all."""
    zeros = "v0 = #0\n" + _sweep("r17", _WRITE, 1024)
    operands = f"r0 = r17\nr1 = add(r17,##65536)\nr2 = ##{ranges[0] - 1}\nr3 = ##{ranges[1] - 1}\nr4 = #0\n"
    before = f"{_TAKE_HVX}{zeros}{_TAKE_UNIT}{operands}mxclracc\nmxclracc.hf\nbias = mxmem2(r0)"
    body = _repeat(32, *packets) + "mxclracc"
    return Experiment(Loop(unit, 32 * count, body, before, _UNLOCK + _GIVE_HVX))


_BYTES = "activation.ub = mxmem(r0,r2):cm; weight.b = mxmem(r1,r3)"
HMX_EXPERIMENTS = {
    "hmx_lock": Experiment(Loop("lock or unlock", 16, _outer(8, _TAKE_UNIT, _UNLOCK), _TAKE_HVX, _GIVE_HVX)),
    "hmx_f16": _matrix(
        "tile", 8, (16 * _KIB, 16 * _KIB), "activation.hf = mxmem(r0,r2):deep; weight.hf = mxmem(r1,r3)"
    ),
    "hmx_u8": _matrix("tile", 1, (2 * _KIB, _KIB), _BYTES),
    "hmx_u8_deep": _matrix("tile", 1, (2 * _KIB, 2 * _KIB), f"{_BYTES}:deep"),
    "hmx_store": _matrix("tile", 1, (1, 1), "cvt.hf = acc(r4)", "mxmem(r0,r4) = cvt"),
}
