// Cheap HVX operations, which QEMU maps onto the host's vectors: a Sobel filter, a threshold and a running sum.
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#include "bare.h"

#define ROWS 64
#define COLUMNS 8
static HVX_Vector image[ROWS + 2][COLUMNS + 2], edges[ROWS][COLUMNS], sums[COLUMNS];

static HVX_Vector across(const HVX_Vector *at) {
  return Q6_Vub_vabsdiff_VubVub(Q6_V_valign_VVR(at[1], at[0], 1), Q6_V_vlalign_VVR(at[0], at[-1], 1));
}

int main(void) {
  fill_randomly(image, sizeof image);
  for (int pass = 0; pass < 8 * REPEAT; pass++) {
    HVX_Vector threshold = Q6_Vb_vsplat_R(pass);
    for (int y = 0; y < ROWS; y++)
      for (int x = 0; x < COLUMNS; x++) {
        HVX_Vector *above = &image[y][x + 1], *here = &image[y + 1][x + 1], *below = &image[y + 2][x + 1];
        HVX_Vector slope = Q6_Vub_vavg_VubVub(across(here), Q6_Vub_vavg_VubVub(across(above), across(below)));
        slope = Q6_Vub_vadd_VubVub_sat(slope, Q6_Vub_vabsdiff_VubVub(*above, *below));
        edges[y][x] = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VubVub(slope, threshold), slope, Q6_V_vxor_VV(edges[y][x], *here));
        sums[x] = Q6_Vw_vadd_VwVw(sums[x], Q6_Vh_vmax_VhVh(edges[y][x], Q6_Vh_vasr_VhR(slope, 3)));
      }
  }
  print_hex(checksum(edges, sizeof edges)), print_hex(checksum(sums, sizeof sums));
  return 0;
}
