// examples/gelu.py in intrinsics.
#include "math.h"

void gelu(const V *restrict x, V *restrict y) {
  ROLLED for (int r = 0; r < ROWS; r++, x += VECTORS(COLS, 32), y += VECTORS(COLS, 32)) {
    FOR_ROW(COLS, 32, {
      V erf = error_function(to_sf(multiply(x[t], splat(0.70710678f))));
      V weight = to_sf(plus(multiply(erf, splat(0.5f)), splat(0.5f)));
      y[t] = clear_padding(partial, 4 * COLS, to_sf(multiply(x[t], weight)));
    });
  }
}
