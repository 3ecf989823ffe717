// A polyphase transposed convolution in HVX intrinsics, for an even STRIDE, TAPS = 2 * STRIDE and
// PADDING = STRIDE / 2, as in Kokoro. A register tile is TILE_O phases (it divides STRIDE) by TILE_T vectors.
#include "common.h"

#define PAIRS (STRIDE / 2)
#define OUT_VECTORS ((FRAMES * STRIDE + 31) / 32)

INLINE void phase_tile(const V *restrict x, const float *restrict w, float bias, V phases[][TILE_T],
                       const int first, const int width) {
  V acc[TILE_O][TILE_T];
  for (int p = 0; p < TILE_O; p++)
    for (int t = 0; t < width; t++) acc[p][t] = Q6_Vqf32_vadd_VsfVsf(splat(bias), Q6_V_vzero());

  PRAGMA(nounroll)
  for (int c = 0; c < IN_CHANNELS; c++, x += PITCH, w += TAPS) {
    PRAGMA(unroll)
    for (int k = 0; k < TAPS / STRIDE; k++) {
      PRAGMA(unroll)
      for (int p = 0; p < TILE_O; p++) {
        const int uncut = first + p + PADDING;
        V weight = splat(w[uncut % STRIDE + k * STRIDE]);
        for (int t = 0; t < width; t++)
          acc[p][t] = multiply_add(acc[p][t], window(x + t, uncut / STRIDE - k), weight);
      }
    }
  }
  for (int p = 0; p < TILE_O; p++)
    for (int t = 0; t < width; t++) phases[first + p][t] = to_sf(acc[p][t]);
}

// spread[j] is the vdelta control that repeats lanes PAIRS times, and owner[j] says which of the PAIRS
// sources each lane of the j-th result comes from.
INLINE void channel_tile(const V *restrict x, const V *restrict mask, const float *restrict w, float bias,
                         const V *restrict spread, const V *restrict owner, V *restrict y, int room,
                         const int width) {
  V phases[STRIDE][TILE_T];
  PRAGMA(unroll)
  for (int first = 0; first < STRIDE; first += TILE_O) phase_tile(x, w, bias, phases, first, width);

  for (int t = 0; t < width; t++) {
    V paired[2][PAIRS];
    for (int p = 0; p < PAIRS; p++) {
      HVX_VectorPair both = Q6_W_vshuff_VVR(phases[p + PAIRS][t], phases[p][t], -4);
      paired[0][p] = Q6_V_lo_W(both), paired[1][p] = Q6_V_hi_W(both);
    }
    PRAGMA(unroll)
    for (int j = 0; j < STRIDE; j++) {
      V out = Q6_V_vdelta_VV(paired[j / PAIRS][0], spread[j % PAIRS]);
      for (int p = 1; p < PAIRS; p++)
        out = Q6_V_vmux_QVV(Q6_Q_vcmp_eq_VwVw(owner[j % PAIRS], Q6_V_vsplat_R(p)),
                            Q6_V_vdelta_VV(paired[j / PAIRS][p], spread[j % PAIRS]), out);
      if (FRAMES % 32 == 0 || t * STRIDE + j < room) y[t * STRIDE + j] = keep(mask[t * STRIDE + j], out);
    }
  }
}

// w is [out][in][taps], so that a channel's weights do not crowd the cache's sets, and mask is over the output.
void conv_transpose1d(const V *restrict x, const V *restrict mask, const float *restrict w,
                      const float *restrict bias, const V *restrict spread, const V *restrict owner,
                      V *restrict y) {
  x += MARGIN;
  const int channels = IN_CHANNELS / OUT_CHANNELS, filter = IN_CHANNELS * TAPS;
  prefetch_run(w, filter * sizeof(float));
  prefetch(x - 1, (TILE_T + 2) * sizeof(V), IN_CHANNELS, PITCH * sizeof(V));
  for (int t = 0; t < VECTORS; t += TILE_T)
    for (int o = 0; o < OUT_CHANNELS; o++) {
      prefetch_run(w + (o + 1) % OUT_CHANNELS * filter, filter * sizeof(float));
      prefetch(x + o * channels * PITCH + t + TILE_T + 1, TILE_T * sizeof(V), channels, PITCH * sizeof(V));
      if (o == 0) prefetch_run(mask + t * STRIDE, 2 * TILE_T * STRIDE * sizeof(V));
      const int at = t * STRIDE, room = OUT_VECTORS - at;
      V *out = y + o * OUT_VECTORS + at;
      if (t + TILE_T <= VECTORS)
        channel_tile(x + t, mask + at, w + o * filter, bias[o], spread, owner, out, room, TILE_T);
      else channel_tile(x + t, mask + at, w + o * filter, bias[o], spread, owner, out, room, VECTORS % TILE_T);
    }
}
