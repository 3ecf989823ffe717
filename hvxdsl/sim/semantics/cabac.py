"""`decbin`: one step of H.264's arithmetic decoder. The tables are the standard's."""

from __future__ import annotations

from hvxdsl.sim.semantics.scalar_alu import pair
from hvxdsl.sim.semantics.site import Site, scalar
from hvxdsl.sim.semantics.values import U8, U32, Value, select

# For each state, the range of the less probable symbol in each quarter of the current range.
_UNLIKELY_RANGES = bytes.fromhex("""
    80b0d0f0 80a7c5e3 809ebbd8 7b96b2cd 748ea9c3 6f87a0b9 698098af 647a90a6
    5f74899e 5a6e8296 55687b8e 51637587 4d5e6f80 4959697a 45556474 42505f6e
    3e4c5a68 3b485663 3845515e 35414d59 333e4955 303b4550 2e38424c 2b353f48
    29323b45 27303841 252d363e 232b333b 21293038 20272e35 1e252b32 1d232930
    1b21272d 1a1f252b 181e2329 171c2127 161b2025 151a1e23 14181d21 13171b1f
    12161a1e 1115191c 1014171b 0f131619 0e121518 0e111417 0d101316 0c0f1215
    0c0e1114 0b0e1013 0b0d0f12 0a0c0f11 0a0c0e10 090b0d0f 090b0c0e 080a0c0e
    08090b0d 07090b0c 07090a0c 07080a0b 0608090b 0607090a 06070809 02020202
""")
_AFTER_UNLIKELY = bytes.fromhex("""
    00000102 02040405 06070809 090b0b0c 0d0d0f0f 10101212 13131515 16161718
    18191a1a 1b1b1c1d 1d1e1e1e 1f202021 21212222 23232324 24242525 2526263f
""")


@scalar("decbin")
def decode_bin(site: Site, coder: Value, model: Value) -> Value:
    position, state = model.view(U32)[0] & 31, model.view(U32)[1] & 63
    likely_bit = model.view(U32)[1].field(8, 1)
    span, offset = coder.view(U32)[0] << position, coder.view(U32)[1] << position
    unlikely = site.ir.vector(U8, _UNLIKELY_RANGES)[state * 4 + span.field(29, 2)].to(U32) << 23
    likely = (span & -1 << 23) - unlikely
    is_likely = offset < likely
    site.context.write("P", 0, is_likely.eq(likely_bit.bit(0)).to(U8))
    after_likely = state + (state < 62).to(U32) | likely_bit << 8 | likely
    swapped = likely_bit ^ state.eq(0).to(U32)
    after_unlikely = site.ir.vector(U8, _AFTER_UNLIKELY)[state].to(U32) | swapped << 8 | unlikely
    return select(is_likely, pair(offset, after_likely), pair(offset - likely, after_unlikely))
