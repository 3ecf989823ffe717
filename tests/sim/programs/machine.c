// Indirect jumps: a stack machine that runs a random program, virtual calls, n queens and long division.
#include "bare.h"

static uint8_t program[4096];
static uint32_t stack[64], variables[16];

__attribute__((noinline)) static uint32_t remainder_of(uint32_t n, uint32_t d) {
  for (int shift = __builtin_clz(d) - __builtin_clz(n | 1); shift >= 0; shift--)
    if (n >= d << shift) n -= d << shift;
  return n;
}

#define METHOD(name, value) static uint32_t name(uint32_t x, uint32_t y) { return value; }
METHOD(sum, x + y) METHOD(gap, x > y ? x - y : y - x) METHOD(blend, x * 3 + (y >> 2)) METHOD(bits, __builtin_popcount(x) + y)
METHOD(low, x < y ? x : y) METHOD(flip, ~x ^ y << 1) METHOD(high, (uint64_t)x * y >> 32) METHOD(rest, remainder_of(x, y | 1 << 24))
static uint32_t (*volatile methods[8])(uint32_t, uint32_t) = {sum, gap, blend, bits, low, flip, high, rest};

static uint32_t run(uint32_t top) {
  for (uint32_t pc = 0, sp = 0; pc < sizeof program - 1;) {
    uint8_t code = program[pc++], small = code >> 4;
    switch (code & 15) {
    case 0: stack[sp++ & 63] = top, top = program[pc++]; break;
    case 1: top = stack[--sp & 63]; break;
    case 2: top += stack[--sp & 63]; break;
    case 3: top -= stack[--sp & 63]; break;
    case 4: top *= stack[--sp & 63] | 1; break;
    case 5: top ^= top >> (small + 1); break;
    case 6: stack[sp++ & 63] = top, top = variables[small]; break;
    case 7: variables[small] += top; break;
    case 8: pc += top & 1 ? small : 0; break;
    case 9: top = methods[small & 7](top, stack[sp & 63]); break;
    case 10: stack[sp++ & 63] = top; break;
    case 11: top = top << small | top >> (31 - small); break;
    case 12: top = (int32_t)top < (int32_t)variables[small] ? top + pc : ~top; break;
    case 13: top = methods[top & 7](variables[small], top); break;
    case 14: top += (int8_t)program[pc++]; break;
    default: top = __builtin_bswap32(top);
    }
  }
  return top;
}

static uint32_t queens(uint32_t columns, uint32_t left, uint32_t right) {
  uint32_t count = columns == 255;
  for (uint32_t open = ~(columns | left | right) & 255; open; open &= open - 1) {
    uint32_t bit = open & -open;
    count += queens(columns | bit, (left | bit) << 1, (right | bit) >> 1);
  }
  return count;
}

int main(void) {
  fill_randomly(program, sizeof program);
  uint32_t total = 0;
  for (int pass = 0; pass < 8 * REPEAT; pass++) total = run(total + pass) + queens(0, 0, pass & 1);
  print_hex(total), print_hex(checksum(variables, sizeof variables));
  return 0;
}
