// The algorithms of hx.math, instruction for instruction.
#include "common.h"

#define FRACTION 0x7fffff
#define ONE 0x3f800000

INLINE V clip(V x, float low, float high) {
  return Q6_Vsf_vmin_VsfVsf(Q6_Vsf_vmax_VsfVsf(x, splat(low)), splat(high));
}
INLINE V mantissa_of(V bits) { return Q6_V_vor_VV(Q6_V_vand_VV(bits, word(FRACTION)), word(ONE)); }

INLINE V exponential(V x) {
  static const float c[] = {EXP_COEFFICIENTS};
  V fixed = Q6_Vw_equals_Vsf(Q6_Vw_vadd_VwVw(clip(x, -89.0f, 88.72282f), word(24 << 23)));
  V log2e = word(0x5c551d95);
  V power = Q6_Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift(Q6_Vw_vmpye_VwVuh(fixed, log2e), fixed, log2e);
  V m = mantissa_of(power), square = multiply(m, m);
  V p = plus(multiply(m, splat(c[5])), splat(c[4]));
  p = plus_q(multiply_q(p, square), plus(multiply(m, splat(c[3])), splat(c[2])));
  p = plus_q(multiply_q(p, square), plus(multiply(m, splat(c[1])), splat(c[0])));
  return Q6_Vw_vmax_VwVw(Q6_Vw_vadd_VwVw(to_sf(p), Q6_V_vand_VV(power, word(~FRACTION))), Q6_V_vzero());
}

INLINE V reciprocal(V x) {
  V bits = clip(x, -0x1p126f, 0x1p126f), m = mantissa_of(bits);
  V guess = Q6_Vw_vsub_VwVw(word(0x7ef311c7), m);
  V d = Q6_Vqf32_vsub_Vqf32Vsf(multiply(guess, m), splat(1.0f)), square = multiply(to_sf(d), to_sf(d));
  // d stays in qf32 here, as clang 22 swaps the operands of a mixed subtract when it drops a conversion.
  V correction = multiply_q(Q6_Vqf32_vsub_Vqf32Vqf32(square, d), plus(square, splat(1.0000047f)));
  V inverse = to_sf(plus(multiply_q(correction, multiply(guess, splat(1.0f))), guess));
  return Q6_Vw_vsub_VwVw(inverse, Q6_Vw_vsub_VwVw(bits, m));
}

INLINE V reciprocal_root(V x) {
  static const float c[] = {RSQRT_COEFFICIENTS};
  x = Q6_Vsf_vmax_VsfVsf(x, splat(0x1p-126f));
  V guess = Q6_Vw_vsub_VwVw(word(0x5f3759df), Q6_Vw_vavg_VwVw(x, Q6_V_vzero()));
  V d = Q6_Vqf32_vsub_Vqf32Vsf(multiply(to_sf(multiply(x, guess)), guess), splat(1.0f));
  V p = multiply(splat(c[4]), splat(1.0f));
  UNROLLED for (int n = 3; n >= 1; n--) p = plus(multiply_q(p, d), splat(c[n]));
  return to_sf(plus(multiply(guess, to_sf(multiply_q(p, d))), guess));
}

INLINE V error_function(V x) {
  static const union { unsigned char bytes[256]; V vectors[2]; } tables = {{ERF_TABLES}};
  V magnitude = Q6_V_vand_VV(x, word(0x7fffffff));
  V above_origin = Q6_Vuh_vsub_VuhVuh_sat(magnitude, word(ERF_ORIGIN * 0x10001));
  V segment = Q6_Vh_vmpy_VhRh_s1_rnd_sat(above_origin, ERF_SLOPE * 0x10001);
  segment = Q6_Vh_vshuffo_VhVh(segment, segment);
  V index = Q6_V_vor_VV(Q6_Vb_vshuffe_VbVb(segment, segment), word(0x18100800));
#define ROW(n) Q6_Vb_vlut32_VbVbR_nomatch(index, tables.vectors[(n) / 4], (n) % 4)
  V offset = Q6_Vqf32_vsub_VsfVsf(magnitude, ROW(0));
  V p = plus(multiply(ROW(7), to_sf(offset)), ROW(6));
  UNROLLED for (int n = 5; n >= 1; n--) p = plus(multiply_q(p, offset), ROW(n));
  V rising = Q6_Vsf_vmin_VsfVsf(to_sf(p), splat(1.0f));
  V result = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VsfVsf(splat(ERF_LIMIT), magnitude), rising, splat(1.0f));
  return Q6_V_vor_VV(result, Q6_V_vxor_VV(x, magnitude));
}
