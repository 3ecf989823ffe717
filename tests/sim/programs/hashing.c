// Long blocks of arithmetic: SHA-256's rounds, a 64-bit multiplicative hash and a bitwise CRC.
#include "bare.h"

static uint32_t message[2048], round_keys[64], digest[8];

static uint32_t rotate(uint32_t x, int n) { return x >> n | x << (32 - n); }

static void compress(const uint32_t *block) {
  uint32_t w[64], a = digest[0], b = digest[1], c = digest[2], d = digest[3];
  uint32_t e = digest[4], f = digest[5], g = digest[6], h = digest[7];
  for (int i = 0; i < 16; i++) w[i] = __builtin_bswap32(block[i]);
  for (int i = 16; i < 64; i++)
    w[i] = w[i - 16] + w[i - 7] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) +
           (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
  for (int i = 0; i < 64; i++) {
    uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + round_keys[i] + w[i];
    uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  digest[0] += a, digest[1] += b, digest[2] += c, digest[3] += d;
  digest[4] += e, digest[5] += f, digest[6] += g, digest[7] += h;
}

static uint64_t mix(uint64_t hash) {
  for (int i = 0; i < 2048; i++) {
    hash = (hash ^ message[i]) * 0xbf58476d1ce4e5b9ull;
    hash ^= hash >> ((hash & 15) + 17);
  }
  return hash;
}

static uint32_t crc(uint32_t value) {
  for (int i = 0; i < 2048; i++) {
    value ^= ((uint8_t *)message)[i];
    for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
  }
  return value;
}

int main(void) {
  fill_randomly(message, sizeof message), fill_randomly(round_keys, sizeof round_keys);
  uint64_t total = 0;
  for (int pass = 0; pass < 8 * REPEAT; pass++) {
    for (int block = 0; block < 2048; block += 16) compress(message + block);
    total = mix(total) + crc(digest[0]);
  }
  print_hex(total), print_hex(total >> 32);
  return 0;
}
