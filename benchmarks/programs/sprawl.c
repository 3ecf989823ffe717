// Much code and no hot spot: 256 different functions, called in turn through a table.
#include "bare.h"

static uint32_t cells[1024];

#define STAGE(n)                                                                  \
  static uint32_t stage##n(uint32_t x) {                                          \
    uint32_t *row = cells + (0x##n * 3 & 511), y = row[x & 63] + 0x##n;           \
    for (uint32_t i = 0; i < 2 + (0x##n & 3); i++) {                              \
      y = (0x##n & 4 ? y ^ row[i] : y + row[2 * i]) * (2 * 0x##n + 3);            \
      if (0x##n & 8 ? y >> 27 == i : (y & 63) == 1) row[i + 1] += x, row[70] ^= y; \
      x += 0x##n & 16 ? y >> 0x##n % 13 : y << 0x##n % 7;                         \
    }                                                                             \
    row[y >> 26] = x;                                                             \
    return x ^ y >> 9;                                                            \
  }
#define NAME(n) stage##n,
#define FOUR(F, n, a, b, c, d) F(n##a) F(n##b) F(n##c) F(n##d)
#define SIXTEEN(F, n) FOUR(F, n, 0, 1, 2, 3) FOUR(F, n, 4, 5, 6, 7) FOUR(F, n, 8, 9, a, b) FOUR(F, n, c, d, e, f)
#define QUARTER(F, a, b, c, d) SIXTEEN(F, a) SIXTEEN(F, b) SIXTEEN(F, c) SIXTEEN(F, d)
#define ALL(F) QUARTER(F, 0, 1, 2, 3) QUARTER(F, 4, 5, 6, 7) QUARTER(F, 8, 9, a, b) QUARTER(F, c, d, e, f)

ALL(STAGE)
static uint32_t (*const stages[])(uint32_t) = {ALL(NAME)};

int main(void) {
  fill_randomly(cells, sizeof cells);
  uint32_t total = 0;
  for (int call = 0; call < 65536 * REPEAT; call++) total = stages[call & 255](total);
  print_hex(total), print_hex(checksum(cells, sizeof cells));
  return 0;
}
