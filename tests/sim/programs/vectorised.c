// Plain loops, for the compiler's own choice of HVX instructions.
#include "bare.h"

#define COUNT 1000
static uint8_t bytes[3][COUNT + 8];
static int16_t halves[3][COUNT + 8];
static int32_t words[2][COUNT + 8];
#define EACH _Pragma("clang loop vectorize(enable)") for (int i = 0; i < COUNT; i++)

int main(void) {
  fill_randomly(bytes, sizeof bytes), fill_randomly(halves, sizeof halves), fill_randomly(words, sizeof words);
  for (int pass = 0; pass < REPEAT; pass++) {
    uint32_t sum = 0;
    EACH bytes[2][i] = (bytes[0][i] + 2 * bytes[0][i + 1] + bytes[1][i + 2] + 2) >> 2;
    EACH halves[2][i] = halves[0][i] > halves[1][i + 3] ? halves[0][i] * bytes[2][i] : halves[1][i] >> 3;
    EACH words[1][i] += halves[2][i] * halves[0][i + 1] - (words[0][i] >> (bytes[1][i] & 15));
    EACH sum += words[1][i] * 3u + __builtin_popcount(halves[2][i] & 0xffff);
    EACH bytes[0][i] = words[1][i] < 0 ? 0 : words[1][i] >> 20 > 255 ? 255 : words[1][i] >> 20;
    print_hex(sum);
  }
  print_hex(checksum(bytes, sizeof bytes)), print_hex(checksum(halves, sizeof halves));
  return 0;
}
