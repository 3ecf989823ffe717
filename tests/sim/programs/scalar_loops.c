// Scalar loops: a table-driven CRC, a matrix product and a sieve.
#include "bare.h"

#define SIDE 48
static uint8_t data[1 << 16], composite[1 << 16];
static uint32_t crc_table[256], a[SIDE][SIDE], b[SIDE][SIDE], product[SIDE][SIDE];

static uint32_t crc(uint32_t value) {
  for (size_t i = 0; i < sizeof data; i++) value = crc_table[(value ^ data[i]) & 255] ^ value >> 8;
  return value;
}

static uint32_t multiply(uint32_t salt) {
  a[salt & 31][salt >> 5 & 31] = salt;
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++) {
      uint32_t sum = 0;
      for (int k = 0; k < SIDE; k++) sum += a[i][k] * b[k][j];
      product[i][j] = sum;
    }
  return product[salt & 31][salt >> 10 & 31];
}

static uint32_t count_primes(uint8_t mark) {
  uint32_t count = 0;
  for (uint32_t n = 2; n < sizeof composite; n++)
    if (composite[n] != mark) {
      count++;
      for (uint32_t multiple = 2 * n; multiple < sizeof composite; multiple += n) composite[multiple] = mark;
    }
  return count;
}

int main(void) {
  fill_randomly(data, sizeof data), fill_randomly(a, sizeof a), fill_randomly(b, sizeof b);
  for (uint32_t n = 0; n < 256; n++) {
    uint32_t value = n;
    for (int bit = 0; bit < 8; bit++) value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
    crc_table[n] = value;
  }
  uint32_t total = 0;
  for (int pass = 0; pass < REPEAT; pass++) total = crc(total) + multiply(total) + count_primes(pass | 128);
  print_hex(total), print_hex(checksum(product, sizeof product));
  return 0;
}
