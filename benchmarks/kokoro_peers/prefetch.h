// l2fetch of a box, in bytes. The queue holds four requests, so the peers spread theirs through their loops.
static inline __attribute__((always_inline)) void prefetch(const void *from, int width, int rows, int stride) {
  __builtin_HEXAGON_Y5_l2fetch((void *)from, (long long)stride << 32 | (unsigned)width << 16 | rows);
}

static inline __attribute__((always_inline)) void prefetch_run(const void *from, int bytes) {
  prefetch(from, 128, bytes / 128 + 1, 128);
}
