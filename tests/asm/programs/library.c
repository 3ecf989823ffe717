// What a library needs from its linker: constants, data, pointers, a jump table and an import.

extern void *memcpy(void *, const void *, unsigned);

static const short squares[] = {0, 1, 4, 9, 16, 25, 36, 49};
static int calls;
int offset = 1000;
int shared_zero;
static int plus_one(int x) { return x + 1; }
int times_three(int x) { return x * 3; }
int (*steps[])(int) = {plus_one, times_three};
const char *const words[] = {"ab", "cde"};

int compute(int x) {
  ++calls;
  switch (x & 7) {
  case 0: return squares[x >> 3 & 7];
  case 1: return offset += 5;
  case 2: return steps[x >> 3 & 1](x);
  case 3: return words[x >> 3 & 1][1];
  case 4: return calls;
  case 5: return shared_zero++;
  default: return times_three(x) - 1;
  }
}

void copy(char *to, const char *from, int count) { memcpy(to, from, count); }
