// What the convolutions share. The dense ones follow the register tile of r0sub0.c.
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#include "prefetch.h"

#define PRAGMA(text) _Pragma(#text)
#define INLINE static inline __attribute__((always_inline))
#define VECTORS ((FRAMES + 31) / 32)
// Each row of x is already masked, and has MARGIN vectors of zeros on both sides.
#define PITCH (VECTORS + 2 * MARGIN)

typedef HVX_Vector V;
typedef union { float f; int i; } Bits;

INLINE V splat(float value) { return Q6_V_vsplat_R(((Bits){.f = value}).i); }
INLINE V to_sf(V q) { return Q6_Vsf_equals_Vqf32(q); }
INLINE V keep(V mask, V value) {
  return Q6_V_vand_QnV(Q6_Q_vcmp_eq_VwVw(mask, Q6_V_vzero()), value);
}
INLINE V multiply_add(V sum, V a, V b) {
  return Q6_Vqf32_vadd_Vqf32Vqf32(sum, Q6_Vqf32_vmpy_VsfVsf(a, b));
}

// The 32 frames from a constant offset, which costs at most one valign.
INLINE V window(const V *x, const int frame) {
  const V *low = x + (frame >> 5);
  return frame & 31 ? Q6_V_valign_VVR(low[1], low[0], 4 * (frame & 31)) : low[0];
}
