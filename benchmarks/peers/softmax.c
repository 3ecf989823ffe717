// examples/softmax.py in intrinsics.
#include "math.h"

void softmax(const V *restrict x, V *restrict y) {
  const V lowest = word(0xff7fffff);
  ROLLED for (int r = 0; r < ROWS; r++, x += VECTORS(COLS, 32), y += VECTORS(COLS, 32)) {
    V peak = lowest;
    FOR_ROW(COLS, 32, { peak = Q6_Vsf_vmax_VsfVsf(peak, pad(partial, 4 * COLS, x[t], lowest)); });
    UNROLLED for (int bytes = 64; bytes >= 4; bytes /= 2) peak = Q6_Vsf_vmax_VsfVsf(peak, Q6_V_vror_VR(peak, bytes));

    V totals[UNROLL];
    UNROLLED for (int u = 0; u < UNROLL; u++) totals[u] = Q6_V_vzero();
    FOR_ROW(COLS, 32, {
      V weight = clear_padding(partial, 4 * COLS, exponential(to_sf(Q6_Vqf32_vsub_VsfVsf(x[t], peak))));
      y[t] = weight;
      totals[u] = plus(totals[u], weight);
    });
    V scale = reciprocal(sum_lanes(totals));

    FOR_ROW(COLS, 32, { y[t] = clear_padding(partial, 4 * COLS, to_sf(multiply(y[t], scale))); });
  }
}
