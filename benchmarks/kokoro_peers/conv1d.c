// A dilated convolution in HVX intrinsics. The shape is known when it is compiled.
// TILE_O (which divides OUT_CHANNELS) and TILE_T are the tuning knobs; the benchmark reports the best setting.
#include "common.h"

INLINE void conv_tile(const V *restrict x, const V *restrict mask, const float *restrict w,
                      const float *restrict bias, V *restrict y, const int width) {
  V acc[TILE_O][TILE_T];
  for (int o = 0; o < TILE_O; o++)
    for (int t = 0; t < width; t++) acc[o][t] = Q6_Vqf32_vadd_VsfVsf(splat(bias[o]), Q6_V_vzero());

  PRAGMA(nounroll)
  for (int c = 0; c < IN_CHANNELS; c++, x += PITCH, w += TAPS) {
    PRAGMA(unroll)
    for (int k = 0; k < TAPS; k++) {
      V in[TILE_T];
      for (int t = 0; t < width; t++) in[t] = window(x + t, (k - TAPS / 2) * DILATION);
      for (int o = 0; o < TILE_O; o++) {
        V weight = splat(w[o * IN_CHANNELS * TAPS + k]);
        for (int t = 0; t < width; t++) acc[o][t] = multiply_add(acc[o][t], in[t], weight);
      }
    }
  }
  for (int o = 0; o < TILE_O; o++)
    for (int t = 0; t < width; t++) y[o * VECTORS + t] = keep(mask[t], to_sf(acc[o][t]));
}

// w is [out][in][taps].
void conv1d(const V *restrict x, const V *restrict mask, const float *restrict w,
            const float *restrict bias, V *restrict y) {
  x += MARGIN;
  const int weights = TILE_O * IN_CHANNELS * TAPS, channels = TILE_O * IN_CHANNELS / OUT_CHANNELS;
  prefetch_run(w, weights * sizeof(float));
  prefetch(x - 1, (TILE_T + 2) * sizeof(V), IN_CHANNELS, PITCH * sizeof(V));
  for (int t = 0; t < VECTORS; t += TILE_T)
    for (int o = 0; o < OUT_CHANNELS; o += TILE_O) {
      const float *rows = w + o * IN_CHANNELS * TAPS;
      prefetch_run(o + TILE_O < OUT_CHANNELS ? rows + weights : w, weights * sizeof(float));
      prefetch(x + o / TILE_O * channels * PITCH + t + TILE_T + 1, TILE_T * sizeof(V), channels, PITCH * sizeof(V));
      if (t + TILE_T <= VECTORS) conv_tile(x + t, mask + t, rows, bias + o, y + o * VECTORS + t, TILE_T);
      else conv_tile(x + t, mask + t, rows, bias + o, y + o * VECTORS + t, VECTORS % TILE_T);
    }
}
