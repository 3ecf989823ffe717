// A little of everything that a C compiler turns into sections, symbols and relocations.

typedef unsigned long long u64;

extern int report(const char *format, ...);
extern int outside;
extern void optional(void) __attribute__((weak));
static void maybe(void) __attribute__((weakref("absent")));

int zeroed, table[100];
long long wide = 5;
static int counter = 3;
static short buffer[50];
__attribute__((visibility("hidden"))) char hidden = 'h';
__attribute__((section(".odd.place"), aligned(64))) int placed = 7;
__thread int local_total;
static __thread int local_step = 2;
extern __thread int local_outside;
const char *names[] = {"a", "tab\t\"quoted\"\n", "caf\xc3\xa9"};
static const double scales[] = {1.5, -2.25, 1e300};

struct record {
  unsigned low : 3, middle : 11, high : 18;
  char text[37];
  struct record *next;
};

__attribute__((weak)) int fallback(void) { return 1; }

int choose(int x) {
  switch (x) {
  case 0: return report("%d of %s", x, names[outside]);
  case 1: return outside;
  case 2: return counter++;
  case 3: return zeroed + hidden + placed;
  case 4: return local_total + local_step++ + local_outside;
  case 5: return table[x + outside];
  case 7: return scales[zeroed] * outside;
  }
  return wide * 0x123456789abcdefLL >> 7;
}

int also_choose(int) __attribute__((alias("choose")));
int (*const choosers[])(int) = {choose, also_choose};
short *middle_of_buffer(void) { return buffer + 25; }
__attribute__((constructor)) static void begin(void) { optional ? optional() : maybe(); }

u64 mix(const unsigned char *bytes, int count) {
  u64 hash = 0xcbf29ce484222325ull;
  while (count--)
    hash = (hash ^ *bytes++) * 0x100000001b3ull;
  return hash / 1000003 + __builtin_popcountll(hash) + __builtin_bswap32(hash);
}

void multiply(int n, const float a[n][n], const float b[n][n], float c[n][n]) {
  for (int i = 0; i < n; ++i)
    for (int j = 0; j < n; ++j) {
      float sum = 0;
      for (int k = 0; k < n; ++k)
        sum += a[i][k] * b[k][j];
      c[i][j] = sum / n;
    }
}

struct record last_of(struct record *list, int depth) {
  char scratch[depth + 1];
  for (; list->next; list = list->next) {
    list->middle += list->low;
    scratch[depth] = list->text[list->high % 37];
    report(scratch);
  }
  return *list;
}

int sum_of(int count, ...) {
  __builtin_va_list rest;
  __builtin_va_start(rest, count);
  int total = 0;
  while (count--)
    total += __builtin_va_arg(rest, int);
  __builtin_va_end(rest);
  return __atomic_add_fetch(&zeroed, total, __ATOMIC_SEQ_CST);
}

void sort(short *values, int count) {
  for (int i = 1; i < count; ++i)
    for (int j = i; j && values[j - 1] > values[j]; --j) {
      short moved = values[j];
      values[j] = values[j - 1];
      values[j - 1] = moved;
    }
}

int interpret(const char *code) {
  static void *steps[] = {&&add, &&twice, &&stop};
  int value = 0;
add:
  value += 300000;
  goto *steps[*code++ % 3];
twice:
  __asm__("%0 = asl(%0,#1)" : "+r"(value));
  goto *steps[*code++ % 3];
stop:
  return value;
}
