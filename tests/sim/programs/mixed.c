// Scalar C of many kinds on standard input: bit fields, 64-bit and float arithmetic, structures and atomics.
#include "bare.h"

typedef struct { uint32_t kind : 3; int32_t level : 11; uint32_t rest : 18; int16_t parts[5]; } Record;
static Record records[64];
static uint8_t input[2048];

__attribute__((noinline)) static Record blend(Record a, Record b, int8_t weight) {
  for (int i = 0; i < 5; i++) {
    int sum = a.parts[i] * weight + b.parts[i];
    a.parts[i] = sum > 32767 ? 32767 : sum < -32768 ? -32768 : sum;
  }
  a.level += b.level >> a.kind, a.rest ^= __builtin_bswap32(b.rest) >> 14, a.kind += weight < 0;
  return a;
}

__attribute__((noinline)) static uint64_t scramble(uint64_t x, int count) {
  uint8_t digits[count + 1];
  for (int i = 0; i <= count; i++) digits[i] = x >> (i & 31);
  for (int i = count; i >= 0; i--) x = (x << 7 | x >> 57) * 0x9e3779b97f4a7c15 + digits[i] - ((int64_t)x >> (digits[i] & 63));
  return x + __builtin_ctzll(x | 1ull << 63);
}

static float orbit(float x, float y) {
  float a = 0, b = 0;
  for (int step = 0; step < 40 && a * a + b * b < 4; step++) {
    float next = a * a - b * b + x;
    b = 2 * a * b + y, a = next;
  }
  return a > b ? a - b : (float)(int)(b * 1000) + (float)((double)a + (double)y);
}

int main(void) {
  long bytes = 0;
  for (long got; (got = system_call(63, 0, (long)input + bytes, sizeof input - bytes)) > 0;) bytes += got;
  memcpy(records, input, sizeof records);
  uint64_t hash = bytes;
  uint32_t tally = 0;
  for (int pass = 0; pass < REPEAT; pass++)
    for (long i = 0; i + 1 < bytes; i++) {
      records[i & 63] = blend(records[i & 63], records[input[i] & 63], input[i + 1]);
      union { float value; uint32_t bits; } end = {orbit((int8_t)input[i] * 0.01f, (int8_t)input[i + 1] * 0.007f)};
      hash = scramble(hash + end.bits, input[i] & 15);
      __atomic_fetch_xor(&tally, hash >> 20, __ATOMIC_SEQ_CST);
    }
  print_hex(hash), print_hex(hash >> 32), print_hex(tally);
  for (int i = 0; i < 64; i++) print_hex(checksum(records[i].parts, 10) + records[i].level * records[i].rest);
  return hash & 127;
}
