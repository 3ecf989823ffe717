// examples/matmul.py in intrinsics.
#include "common.h"

enum { A_STRIDE = VECTORS(INNER, 32) * 32, B_STRIDE = VECTORS(COLS, 32) };

INLINE void tile(const int *restrict a, const V *restrict b, V *restrict c, int left, int height, int vectors) {
  V sums[TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int i = 0; i < TILE_ROWS; i++)
    UNROLLED for (int j = 0; j < TILE_VECTORS; j++) sums[i][j] = Q6_V_vzero();
  FOR_ROW(INNER, 1, {
    UNROLLED for (int i = 0; i < TILE_ROWS; i++)
      UNROLLED for (int j = 0; j < TILE_VECTORS; j++)
        if (i < height && j < vectors)
          sums[i][j] = plus_q(sums[i][j], multiply(b[t * B_STRIDE + left + j], word(a[i * A_STRIDE + t])));
  });
  UNROLLED for (int i = 0; i < TILE_ROWS; i++)
    UNROLLED for (int j = 0; j < TILE_VECTORS; j++)
      if (i < height && j < vectors)
        c[i * B_STRIDE + left + j] = clear_padding(COLS % 32 && left + j == B_STRIDE - 1, 4 * COLS, to_sf(sums[i][j]));
}

INLINE void band(const int *restrict a, const V *restrict b, V *restrict c, int height) {
  enum { tiled = B_STRIDE - B_STRIDE % TILE_VECTORS };
  ROLLED for (int left = 0; left < tiled; left += TILE_VECTORS) tile(a, b, c, left, height, TILE_VECTORS);
  if (tiled < B_STRIDE) tile(a, b, c, tiled, height, B_STRIDE - tiled);
}

void matmul(const int *restrict a, const V *restrict b, V *restrict c) {
  enum { tiled = ROWS - ROWS % TILE_ROWS };
  ROLLED for (int top = 0; top < tiled; top += TILE_ROWS) band(a + top * A_STRIDE, b, c + top * B_STRIDE, TILE_ROWS);
  if (tiled < ROWS) band(a + tiled * A_STRIDE, b, c + tiled * B_STRIDE, ROWS - tiled);
}
