// Functions that between them need each kind of relocation, argument and compiler helper.
#include "firmware.h"
#include <stdarg.h>

extern float user_scale(float value, int64_t wide, const int *array, int count);
extern int vsnprintf(char *, size_t, const char *, va_list);

int small = 7, common_small, common_large[100];
int64_t wide = 1ll << 40;
static const int16_t squares[] = {0, 1, 4, 9, 16, 25, 36, 49};
int *pointers[] = {&small, &common_large[5]};
static volatile int constructed;

__attribute__((constructor(200))) static void second(void) { constructed = constructed * 10 + 2; }
__attribute__((constructor(101))) static void first(void) { constructed = constructed * 10 + 1; }

int globals(int i) {
  common_small += 3, common_large[5] = 1000;
  return *pointers[0] + *pointers[1] + squares[i] + common_small + (int)(wide >> 38) + 10000 * constructed;
}

int choose(int i, int x) {
  switch (i) {
  case 0: return x + 11;
  case 1: return x * 7;
  case 2: return x ^ 99;
  case 3: return x / small;
  case 4: return x % small;
  case 5: return (unsigned)x / small;
  default: return -1;
  }
}

int64_t many(int a, int64_t b, int c, int64_t d, float e, double f, int g) {
  return a + b / c + d % c + (int)(e / 0.5f) + (int)(f / 0.1) + g;
}

void saxpy(float a, const float *x, float *y, int count) {
  for (int i = 0; i < count; i++) y[i] += a * x[i];
}

int call_user(const int *array) { return user_scale(1.5f, -wide, array, 3); }

static int descending(const void *a, const void *b) { return *(const int *)b - *(const int *)a; }
void sort(int *array, int count) { qsort(array, count, sizeof *array, descending); }

// Keeps many values across calls, so that a build for size saves its registers through the firmware's routines.
int busy(int a, int b, int c, int d, int e, int f) {
  int (*volatile step)(int, int) = choose;
  int sum = step(0, a) + step(1, b) + step(2, c) + step(0, d) + step(1, e) + step(2, f);
  return sum + a * b + c * d + e * f;
}

int describe(char *text, size_t size, const char *format, ...) {
  va_list values;
  va_start(values, format);
  return vsnprintf(text, size, format, values);
}

int mixed_text(char *text) { return describe(text, 64, "%d %s %lld %.2f", -3, "ab", wide, 2.5); }
