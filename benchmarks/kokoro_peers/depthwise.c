// Kokoro's depthwise transposed convolution in HVX intrinsics: stride 2, 3 taps, padding 1 and output
// padding 1. Its rows are short, so each is unrolled whole, and the loop over channels UNROLL times.
#include "common.h"

#define OUT_VECTORS ((2 * FRAMES + 31) / 32)
#define UNROLLED(count) PRAGMA(unroll count)

#define BAND 32 // channels that are prefetched together

INLINE void channels(const V *restrict x, const V *restrict mask, const float *restrict w,
                     const float *restrict bias, V *restrict y, const int count) {
  UNROLLED(UNROLL)
  for (int c = 0; c < count; c++, x += PITCH, w += 3, y += OUT_VECTORS) {
    const V b = splat(bias[c]), w0 = splat(w[0]), w1 = splat(w[1]), w2 = splat(w[2]);
    PRAGMA(unroll)
    for (int t = 0; t < VECTORS; t++) {
      V even = Q6_Vqf32_vadd_Vqf32Vsf(Q6_Vqf32_vmpy_VsfVsf(x[t], w1), b);
      V odd = multiply_add(Q6_Vqf32_vadd_Vqf32Vsf(Q6_Vqf32_vmpy_VsfVsf(x[t], w2), b), window(x + t, 1), w0);
      HVX_VectorPair both = Q6_W_vshuff_VVR(to_sf(odd), to_sf(even), -4);
      y[2 * t] = keep(mask[2 * t], Q6_V_lo_W(both));
      if (2 * t + 1 < OUT_VECTORS) y[2 * t + 1] = keep(mask[2 * t + 1], Q6_V_hi_W(both));
    }
  }
}

INLINE void prefetch_band(const V *x, const float *w, const float *bias, int c) {
  prefetch_run(x + c * PITCH, BAND * PITCH * sizeof(V));
  prefetch_run(w + 3 * c, 3 * BAND * sizeof(float));
  prefetch_run(bias + c, BAND * sizeof(float));
}

// w is [channel][tap], and mask is over the output.
void conv_transpose1d(const V *restrict x, const V *restrict mask, const float *restrict w,
                      const float *restrict bias, V *restrict y) {
  x += MARGIN;
  prefetch_band(x, w, bias, 0);
  int c = 0;
  for (; c + BAND <= IN_CHANNELS; c += BAND) {
    prefetch_band(x, w, bias, c + BAND);
    channels(x + c * PITCH, mask, w + 3 * c, bias + c, y + c * OUT_VECTORS, BAND);
  }
  channels(x + c * PITCH, mask, w + 3 * c, bias + c, y + c * OUT_VECTORS, IN_CHANNELS % BAND);
}
