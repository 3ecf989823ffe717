// HVX table lookup: maps every byte of an image through a 256-entry table by vlut32, over and over.
#include "bare.h"
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define VECTORS 1024
static HVX_Vector image[VECTORS], table[2];

int main(void) {
  fill_randomly(image, sizeof image);
  uint8_t *entries = (uint8_t *)table;
  for (int i = 0; i < 256; i++) entries[i] = 77 * i + 13;
  HVX_Vector low = Q6_Vb_vshuff_Vb(table[0]), high = Q6_Vb_vshuff_Vb(table[1]);
  for (int pass = 0; pass < REPEAT; pass++)
    for (int i = 0; i < VECTORS; i++) {
      HVX_Vector indices = image[i], found = Q6_Vb_vlut32_VbVbR(indices, low, 0);
#pragma unroll
      for (int part = 1; part < 8; part++) found = Q6_Vb_vlut32or_VbVbVbR(found, indices, part < 4 ? low : high, part);
      image[i] = found;
    }
  print_hex(checksum(image, sizeof image));
  return 0;
}
