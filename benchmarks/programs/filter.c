// Multiply-heavy HVX: a 16-tap FIR over bytes by vrmpy, then a 16-bit gain stage, fed back into itself.
#include "bare.h"
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define VECTORS 1024
static HVX_Vector signal[2][VECTORS + 1];
static int32_t taps[4];

static void filter(const HVX_Vector *restrict in, HVX_Vector *restrict out) {
  for (int i = 0; i < VECTORS; i++) {
    HVX_Vector sums[4];
#pragma unroll
    for (int phase = 0; phase < 4; phase++) {
      sums[phase] = Q6_Vw_vrmpy_VubRb(Q6_V_valign_VVR(in[i + 1], in[i], phase), taps[0]);
#pragma unroll
      for (int k = 1; k < 4; k++)
        sums[phase] = Q6_Vw_vrmpyacc_VwVubRb(sums[phase], Q6_V_valign_VVR(in[i + 1], in[i], phase + 4 * k), taps[k]);
    }
    HVX_Vector even = Q6_Vh_vmpy_VhRh_s1_rnd_sat(Q6_Vh_vasr_VwVwR_sat(sums[2], sums[0], 3), 0x71237123);
    HVX_Vector odd = Q6_Vh_vmpy_VhRh_s1_rnd_sat(Q6_Vh_vasr_VwVwR_sat(sums[3], sums[1], 3), 0x65436543);
    out[i] = Q6_Vb_vshuffe_VbVb(Q6_Vh_vmpyi_VhVh(odd, even), even);
  }
}

int main(void) {
  fill_randomly(signal, sizeof signal);
  fill_randomly(taps, sizeof taps);
  for (int pass = 0; pass < REPEAT; pass++) filter(signal[pass & 1], signal[~pass & 1]);
  print_hex(checksum(signal, sizeof signal));
  return 0;
}
