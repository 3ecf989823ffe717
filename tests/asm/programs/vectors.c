// HVX through intrinsics, through vector types, and through the vectoriser.

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

typedef short halves __attribute__((vector_size(128)));
typedef int unaligned_words __attribute__((vector_size(128), aligned(4)));
extern void consume(HVX_Vector);

void polynomial(HVX_Vector *y, const HVX_Vector *x, const int *coefficients, int count) {
  for (int i = 0; i < count; ++i) {
    HVX_Vector sum = Q6_V_vzero();
    for (int j = 0; j < 5; ++j) {
      HVX_Vector product = Q6_Vqf32_vmpy_VsfVsf(sum, x[i]);
      sum = Q6_Vsf_equals_Vqf32(Q6_Vqf32_vadd_Vqf32Vsf(product, Q6_V_vsplat_R(coefficients[j])));
    }
    y[i] = sum;
  }
}

void blur(HVX_Vector *y, const HVX_Vector *x, int count, int tail) {
  for (int i = 1; i < count; ++i) {
    HVX_VectorPair wide = Q6_Wuh_vmpy_VubRub(Q6_V_vlalign_VVI(x[i], x[i - 1], 1), 0x01010101);
    wide = Q6_Wuh_vmpyacc_WuhVubRub(wide, x[i], 0x03030303);
    HVX_Vector narrow = Q6_Vub_vasr_VhVhR_rnd_sat(Q6_V_hi_W(wide), Q6_V_lo_W(wide), 2);
    Q6_vmem_QRIV(Q6_Q_vsetq2_R(tail), y + i, narrow);
  }
}

void look_up(HVX_Vector *y, int base, HVX_Vector offsets, HVX_Vector values) {
  Q6_vgather_ARMVw(y, base, 4095, offsets);
  Q6_vscatteracc_RMVwV(base, 4095, offsets, values);
  consume(Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(offsets, values), offsets, values));
  consume(Q6_Vb_vlut32_VbVbR(offsets, values, 3));
}

halves weave(halves a, halves b) {
  const halves ramp = {1, 2, 3, 5, 8, 13, 21};
  return (a > b) & (a * b + ramp) >> 3;
}

void shift(unaligned_words *y, const unaligned_words *x, int count) {
  for (int i = 0; i < count; ++i)
    y[i] = x[i] * x[i + 1] - 7;
}

void saturate(unsigned char *restrict y, const short *restrict x, int count) {
  for (int i = 0; i < count; ++i)
    y[i] = x[i] < 0 ? 0 : x[i] > 255 ? 255 : x[i];
}
