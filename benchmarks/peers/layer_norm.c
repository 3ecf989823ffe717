// examples/layer_norm.py in intrinsics.
#include "math.h"

void layer_norm(const V *restrict x, const V *restrict gamma, const V *restrict beta, V *restrict y) {
  ROLLED for (int r = 0; r < ROWS; r++, x += VECTORS(COLS, 32), y += VECTORS(COLS, 32)) {
    V sums[UNROLL];
    UNROLLED for (int u = 0; u < UNROLL; u++) sums[u] = Q6_V_vzero();
    FOR_ROW(COLS, 32, { sums[u] = plus(sums[u], clear_padding(partial, 4 * COLS, x[t])); });
    V mean = to_sf(multiply(sum_lanes(sums), splat(1.0f / COLS)));

    UNROLLED for (int u = 0; u < UNROLL; u++) sums[u] = Q6_V_vzero();
    FOR_ROW(COLS, 32, {
      V centred = clear_padding(partial, 4 * COLS, to_sf(Q6_Vqf32_vsub_VsfVsf(x[t], mean)));
      y[t] = centred;
      sums[u] = plus_q(sums[u], multiply(centred, centred));
    });
    V scale = reciprocal_root(to_sf(plus(multiply(sum_lanes(sums), splat(1.0f / COLS)), splat(EPSILON))));

    FOR_ROW(COLS, 32, {
      V result = to_sf(plus(multiply(to_sf(multiply(y[t], scale)), gamma[t]), beta[t]));
      y[t] = clear_padding(partial, 4 * COLS, result);
    });
  }
}
