// Scalar control flow: recursion, a sort through a function pointer, and a bytecode interpreter.
#include "bare.h"

static int32_t keys[4096];
static uint8_t bytecode[1024];

__attribute__((noinline)) static uint32_t fibonacci(uint32_t n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static int ascending(int32_t a, int32_t b) { return a < b; }
static int descending(int32_t a, int32_t b) { return a > b; }
static int (*volatile orders[2])(int32_t, int32_t) = {ascending, descending};

static void quicksort(int32_t *first, int32_t *last, int (*before)(int32_t, int32_t)) {
  while (first < last) {
    int32_t pivot = first[(last - first) / 2], *left = first, *right = last;
    while (left <= right) {
      while (before(*left, pivot)) left++;
      while (before(pivot, *right)) right--;
      if (left <= right) {
        int32_t held = *left;
        *left++ = *right, *right-- = held;
      }
    }
    quicksort(first, right, before);
    first = left;
  }
}

static uint32_t interpret(uint32_t x) {
  uint64_t wide = x;
  for (int step = 0, pc = 0; step < 30000; step++, pc &= sizeof bytecode - 1) {
    uint8_t code = bytecode[pc++];
    switch (code & 7) {
    case 0: x += code; break;
    case 1: x ^= x << 7; break;
    case 2: wide = wide * 6364136223846793005ull + x; break;
    case 3: x = x >> 3 | x << 29; break;
    case 4: pc += x & 1 ? code >> 5 : 0; break;
    case 5: x -= wide >> 37; break;
    case 6: x += __builtin_popcount(x) + __builtin_clz(x | 1); break;
    default: keys[x & 4095] += (int16_t)x;
    }
  }
  return x;
}

int main(void) {
  fill_randomly(bytecode, sizeof bytecode);
  uint32_t total = 0;
  for (int pass = 0; pass < REPEAT; pass++) {
    for (int i = 0; i < 4096; i++) keys[i] = next_random();
    quicksort(keys, keys + 4095, orders[pass & 1]);
    total = interpret(total + keys[pass & 4095]) + fibonacci(20 + (pass & 1));
  }
  print_hex(total), print_hex(checksum(keys, sizeof keys));
  return 0;
}
