// As much of TVM's runtime as its functions need on one thread.
#include <stdint.h>

static char *top;

void use_workspace(char *start) { top = start; }

// Lifetimes nest, so a stack will do. A vector of slack follows each block.
static void *allocate(int device, int id, uint64_t bytes, int code, int bits) {
  char *block = top;
  top += (bytes + 255) & -128;
  return block;
}

static int release(int device, int id, void *block) {
  top = block;
  return 0;
}

// These take the place of the weak pointers in each of TVM's objects.
void *__TVMBackendAllocWorkspace = allocate;
void *__TVMBackendFreeWorkspace = release;

void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) {}
void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int count) {}

// TVM's exp calls this for each element, on numbers that fit an integer.
float floorf(float x) {
  float whole = (int)x;
  return whole > x ? whole - 1 : whole;
}
