"""L2: set-associative, write-back and least recently used, with each thread's `l2fetch` engine."""

from __future__ import annotations

from hvxdsl.sim.host.routines import Variable, during, each, give, integer, remainder, routine, when
from hvxdsl.sim.memory import PAGE, PAGE_BITS
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import select
from hvxdsl.sim.timing.bus import book
from hvxdsl.sim.timing.pages import bounds, vtcm_page_bits
from hvxdsl.sim.timing.records import LINE_BITS, PREFETCHES, Box, Clock, Model

# A little over a third of a way, so that buffers' starts spread over the sets.
_COLOUR_STEP = 13 * PAGE >> LINE_BITS


def _first_slot(model: Model, line: Value) -> Value:
    """A buffer is contiguous in the sets, from a place that depends only on when the call first touched it.

    Its physical address is unknown, and its guest address changes from call to call.
    """
    page = bounds(model.memory, line << LINE_BITS).first >> PAGE_BITS
    colour = model.colours[page]
    with when(colour.call.ne(model.call), rarely=True):
        colour.call, colour.shift = model.call, model.next_colour - (page << PAGE_BITS - LINE_BITS)
        model.next_colour += _COLOUR_STEP
    return remainder(line + colour.shift, model.l2_sets) * integer(model.l2_ways) + 1


def use(model: Model, slot: Value) -> None:
    model.uses += 1
    model.last_use[slot] = model.uses


@routine
def fill(model: Model, line: Value, time: Value, cost: Value, latency: Value) -> Value:
    """Give a line a slot, at a `cost` to the bus, and return the cycles of waiting for the bus."""
    first = _first_slot(model, line)
    victim, oldest = Variable(first), Variable(model.last_use[first])
    with each(first + 1, first + model.l2_ways) as way:
        last_use = model.last_use[way]
        victim.value = select(last_use < oldest.value, way, victim.value)
        oldest.value = oldest.value.minimum(last_use)
    slot = victim.value
    cost += select(model.is_dirty[slot].ne(0), model.write_cost, 0)
    model.slot_of[model.line_in[slot]] = 0
    model.slot_of[line], model.line_in[slot], model.is_dirty[slot] = slot, line, 0
    use(model, slot)
    model.lines_missed += 1
    wait = Variable(0)
    with when(cost):
        wait.value = book(model, time, cost)
    model.ready[slot] = select(latency.ne(0), time + wait.value + latency, 0)
    return wait.value


def drop(model: Model, line: Value) -> None:
    slot = model.slot_of[line]
    model.slot_of[line] = model.line_in[slot] = model.last_use[slot] = model.is_dirty[slot] = 0


def is_cached_memory(model: Model, address: Value) -> Value:
    is_mapped: Value = bounds(model.memory, address).length.ne(0)
    return is_mapped & integer(vtcm_page_bits(model.memory, address)).eq(0)


def prefetch_line(model: Model, line: Value, time: Value) -> Value:
    """A line that is there already gets no action, and so grows no younger."""
    wait = Variable(0)
    with when(model.slot_of[line].eq(0)):
        wait.value = fill(model, line, time, model.read_cost, model.miss_latency)
    return wait.value


def is_prefetching(clock: Clock) -> Value:
    busy: Value = clock.prefetches_out < clock.prefetches_in
    return busy


@routine
def request_prefetch(model: Model, clock: Clock, address: Value, box: Box, time: Value) -> None:
    with when(box.width.eq(0) | box.height.eq(0) | box.stride.eq(0)):
        clock.prefetches_out = clock.prefetches_in
        give()
    with when(~is_cached_memory(model, address)):
        give()
    with when(~is_prefetching(clock)):
        clock.prefetch_time = time
    with when(clock.prefetches_in - clock.prefetches_out > model.prefetch_queue):
        # The running request takes the place of the oldest that waits.
        running, dropped = (clock.prefetches[clock.prefetches_out + n & PREFETCHES - 1] for n in (0, 1))
        for name in ("row", "address", "width", "rows", "stride", "end"):
            setattr(dropped, name, getattr(running, name))
        clock.prefetches_out += 1
    request, buffer = clock.prefetches[clock.prefetches_in & PREFETCHES - 1], bounds(model.memory, address)
    request.row = request.address = address
    request.width, request.rows, request.stride = box.width, box.height, box.stride
    # Hardware drops what lies outside the first page, and a buffer stands for that.
    request.end = buffer.first + buffer.length
    clock.prefetches_in += 1
    clock.next_event = 0


def run_prefetches(model: Model, clock: Clock, time: Value) -> None:
    """The engine looks at a line each cycle, and waits for the bus when it needs one."""
    with during(lambda: is_prefetching(clock) & (clock.prefetch_time <= time)):
        request = clock.prefetches[clock.prefetches_out & PREFETCHES - 1]
        line = request.address >> LINE_BITS
        wait = prefetch_line(model, line, clock.prefetch_time)
        clock.prefetch_time += wait + 1
        request.address = line + 1 << LINE_BITS
        with when(request.address >= request.row + request.width):
            request.row = request.address = request.row + request.stride
            request.rows -= 1
        with when(request.rows.eq(0) | (request.address >= request.end)):
            clock.prefetches_out += 1
