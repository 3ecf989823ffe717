// Bound by memory: a sieve over 48 MiB.
#include "bare.h"

static uint8_t composite[48 << 20];

int main(void) {
  uint32_t count = 0;
  for (int pass = 1; pass <= REPEAT; pass++)
    for (uint32_t n = 2; n < sizeof composite; n++)
      if (composite[n] != (uint8_t)pass) {
        count++;
        for (uint32_t multiple = 2 * n; multiple < sizeof composite; multiple += n) composite[multiple] = pass;
      }
  print_hex(count);
  return 0;
}
