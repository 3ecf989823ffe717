// Branches that depend on data: merge sort, heap sort, insertion sort and binary search.
#include "bare.h"

#define COUNT 4096
static int32_t keys[COUNT], spare[COUNT];

static void shuffle(void) {
  for (int i = 0; i < COUNT; i++) keys[i] = next_random();
}

static void merge_sort(int first, int end) {
  if (end - first < 2) return;
  int middle = (first + end) / 2, left = first, right = middle;
  merge_sort(first, middle), merge_sort(middle, end);
  for (int i = first; i < end; i++)
    spare[i] = right == end || (left < middle && keys[left] <= keys[right]) ? keys[left++] : keys[right++];
  for (int i = first; i < end; i++) keys[i] = spare[i];
}

static void sift(int parent, int end) {
  int32_t held = keys[parent];
  for (int child; (child = 2 * parent + 1) < end; parent = child) {
    child += child + 1 < end && keys[child + 1] > keys[child];
    if (keys[child] <= held) break;
    keys[parent] = keys[child];
  }
  keys[parent] = held;
}

static void heap_sort(void) {
  for (int i = COUNT / 2; i--;) sift(i, COUNT);
  for (int end = COUNT; --end;) {
    int32_t top = keys[0];
    keys[0] = keys[end], keys[end] = top;
    sift(0, end);
  }
}

static void insertion_sort(int count) {
  for (int i = 1; i < count; i++) {
    int32_t held = keys[i], j = i;
    for (; j && keys[j - 1] > held; j--) keys[j] = keys[j - 1];
    keys[j] = held;
  }
}

static int search(int32_t key) {
  int low = 0, high = COUNT;
  while (low < high) {
    int middle = (low + high) / 2;
    if (keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

int main(void) {
  uint32_t total = 0;
  for (int pass = 0; pass < REPEAT; pass++) {
    shuffle(), merge_sort(0, COUNT), total += keys[pass & 1023];
    shuffle(), insertion_sort(600), total += keys[pass & 511];
    heap_sort();
    for (int i = 0; i < 2000; i++) total += search(next_random());
  }
  print_hex(total);
  return 0;
}
