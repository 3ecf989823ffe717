// Scalar floating point: an n-body step with division, Mandelbrot's set, and a filter in double precision.
#include "bare.h"

#define BODIES 24
static float position[BODIES][3], velocity[BODIES][3];
static double history[256];

static void step(void) {
  for (int i = 0; i < BODIES; i++)
    for (int j = 0; j < BODIES; j++) {
      float apart[3], square = 0.01f;
      for (int axis = 0; axis < 3; axis++)
        apart[axis] = position[j][axis] - position[i][axis], square += apart[axis] * apart[axis];
      float pull = 0.001f / square;
      for (int axis = 0; axis < 3; axis++) velocity[i][axis] += pull * apart[axis];
    }
  for (int i = 0; i < BODIES; i++)
    for (int axis = 0; axis < 3; axis++) position[i][axis] += 0.01f * velocity[i][axis];
}

static int escape_time(float real, float imaginary) {
  float x = 0, y = 0;
  int time = 0;
  for (; time < 40 && x * x + y * y < 4; time++) {
    float next = x * x - y * y + real;
    y = 2 * x * y + imaginary, x = next;
  }
  return time;
}

static int smooth(void) {
  double level = 0;
  for (int i = 0; i < 2048; i++) history[i & 255] = level = 0.75 * level + 0.125 * history[i & 255] + (i & 63);
  return level;
}

int main(void) {
  for (int i = 0; i < BODIES; i++)
    for (int axis = 0; axis < 3; axis++) position[i][axis] = (next_random() >> 20) * 0.001f;
  uint32_t total = 0;
  for (int pass = 0; pass < REPEAT; pass++) {
    for (int turn = 0; turn < 4; turn++) step();
    for (int i = 0; i < 1024; i++) total += escape_time((i & 31) * 0.08f - 2, (i >> 5) * 0.07f - 1.1f);
    total += smooth();
  }
  print_hex(total), print_hex(checksum(position, sizeof position));
  return 0;
}
