// The least that a static Hexagon Linux program needs without a C library. Define `main` and include this once.
#include <stddef.h>
#include <stdint.h>

#ifndef REPEAT
#define REPEAT 1
#endif

static inline long system_call(long number, long a, long b, long c) {
  register long r6 __asm__("r6") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2) : "memory");
  return r0;
}

static inline void print_hex(uint32_t value) {
  char text[9];
  for (int digit = 0; digit < 8; digit++) text[digit] = "0123456789abcdef"[value >> (28 - 4 * digit) & 15];
  text[8] = '\n';
  system_call(64, 1, (long)text, sizeof text);
}

static uint32_t seed = 12345;

static inline uint32_t next_random(void) {
  seed ^= seed << 13, seed ^= seed >> 17, seed ^= seed << 5;
  return seed;
}

static inline void fill_randomly(void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) ((uint8_t *)data)[i] = next_random() >> 11;
}

static inline uint32_t checksum(const void *data, size_t bytes) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < bytes; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 16777619u;
  return hash;
}

// The compiler calls these by itself. `volatile` keeps it from turning their loops into the same calls.
void *memset(void *to, int value, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) ((volatile char *)to)[i] = value;
  return to;
}

void *memcpy(void *to, const void *from, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
  return to;
}

void *__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *, const void *, size_t)
    __attribute__((alias("memcpy")));

int main(void);

void _start(void) { system_call(93, main(), 0, 0); }
