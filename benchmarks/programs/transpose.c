// Permute-heavy HVX: transposes a 256 x 256 matrix of words by butterflies of vshuff, rotating its rows between.
#include "bare.h"
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define TILE 32
#define TILES 8
static HVX_Vector matrix[2][TILES * TILE][TILES];

static void transpose_tile(const HVX_Vector *restrict in, HVX_Vector *restrict out, int rotation) {
  HVX_Vector rows[TILE];
#pragma unroll
  for (int row = 0; row < TILE; row++) rows[row] = in[row * TILES];
#pragma unroll
  for (int span = 1; span < TILE; span *= 2)
#pragma unroll
    for (int row = 0; row < TILE; row++)
      if (!(row & span)) {
        HVX_VectorPair pair = Q6_W_vshuff_VVR(rows[row + span], rows[row], 4 * span);
        rows[row] = Q6_V_lo_W(pair), rows[row + span] = Q6_V_hi_W(pair);
      }
#pragma unroll
  for (int row = 0; row < TILE; row++) out[row * TILES] = Q6_V_vror_VR(rows[row], rotation);
}

int main(void) {
  fill_randomly(matrix, sizeof matrix);
  for (int pass = 0; pass < REPEAT; pass++)
    for (int i = 0; i < TILES; i++)
      for (int j = 0; j < TILES; j++)
        transpose_tile(&matrix[pass & 1][i * TILE][j], &matrix[~pass & 1][j * TILE][i], pass + i);
  print_hex(checksum(matrix, sizeof matrix));
  return 0;
}
