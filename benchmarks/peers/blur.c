// examples/blur.py in intrinsics.
#include "common.h"

enum { STRIDE = VECTORS(WIDTH, 128) };

// `above` and `below` say whether those rows exist.
INLINE W column_sums(const V *restrict row, int t, int partial, int above, int below) {
#define PIXELS(offset) clear_padding(partial, WIDTH, row[(offset) * STRIDE + t])
  if (!above && !below) return Q6_Wuh_vmpy_VubRub(PIXELS(0), 0x02020202);
  W sides = above && below ? Q6_Wh_vadd_VubVub(PIXELS(-1), PIXELS(1)) : Q6_Wuh_vzxt_Vub(PIXELS(below - above));
  return Q6_Wuh_vmpyacc_WuhVubRub(sides, PIXELS(0), 0x02020202);
}

INLINE V blur_across(V odd_before, W here, V even_after) {
  V even = Q6_V_lo_W(here), odd = Q6_V_hi_W(here), both = Q6_Vh_vadd_VhVh(even, odd);
  V left = Q6_Vh_vadd_VhVh(Q6_V_vlalign_VVI(odd, odd_before, 2), even);
  V right = Q6_Vh_vadd_VhVh(Q6_V_valign_VVI(even_after, even, 2), odd);
  return Q6_Vub_vasr_VuhVuhR_rnd_sat(Q6_Vh_vadd_VhVh(right, both), Q6_Vh_vadd_VhVh(left, both), 4);
}

INLINE void blur_row(const V *restrict row, V *restrict blurred, int above, int below) {
  V odd_before = Q6_V_vzero();
  W here = column_sums(row, 0, WIDTH < 128, above, below);
  FOR_ROW(WIDTH > 128 ? WIDTH - 128 : 0, 128, {
    W after = column_sums(row, t + 1, partial, above, below);
    blurred[t] = blur_across(odd_before, here, Q6_V_lo_W(after));
    odd_before = Q6_V_hi_W(here);
    here = after;
  });
  blurred[STRIDE - 1] = clear_padding(WIDTH % 128, WIDTH, blur_across(odd_before, here, Q6_V_vzero()));
}

void blur(const V *restrict image, V *restrict blurred) {
  blur_row(image, blurred, 0, HEIGHT > 1);
  ROLLED for (int r = 1; r < HEIGHT - 1; r++) blur_row(image + r * STRIDE, blurred + r * STRIDE, 1, 1);
  if (HEIGHT > 1) blur_row(image + (HEIGHT - 1) * STRIDE, blurred + (HEIGHT - 1) * STRIDE, 1, 0);
}
