// What the examples' C peers share. The benchmark defines the shapes, UNROLL and the polynomials, so that
// clang knows as much as hvxdsl does. Rows are padded to whole vectors.
#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")

// Runs the body for each vector t of a row. `u` says which of the UNROLL copies it is, so that each can have
// its own accumulator, and `partial` is a constant that is true only for a last vector with padding.
#define FOR_ROW(length, lanes, ...)                                                        \
  do {                                                                                     \
    enum { whole = (length) / (lanes), blocks = whole / UNROLL };                          \
    ROLLED for (int block = 0; block < blocks; block++) {                                  \
      UNROLLED for (int u = 0; u < UNROLL; u++) {                                          \
        const int t = block * UNROLL + u, partial = 0;                                     \
        __VA_ARGS__                                                                        \
      }                                                                                    \
    }                                                                                      \
    UNROLLED for (int u = 0; u < whole % UNROLL + ((length) % (lanes) != 0); u++) {        \
      const int t = blocks * UNROLL + u, partial = t == whole;                             \
      __VA_ARGS__                                                                          \
    }                                                                                      \
  } while (0)
#define VECTORS(length, lanes) (((length) + (lanes) - 1) / (lanes))

typedef HVX_Vector V;
typedef HVX_VectorPair W;
typedef union { float f; int i; } Bits;

INLINE V word(int value) { return Q6_V_vsplat_R(value); }
INLINE V splat(float value) { return word(((Bits){.f = value}).i); }
INLINE V to_sf(V q) { return Q6_Vsf_equals_Vqf32(q); }
INLINE V multiply(V a, V b) { return Q6_Vqf32_vmpy_VsfVsf(a, b); }
INLINE V multiply_q(V a, V b) { return Q6_Vqf32_vmpy_Vqf32Vqf32(a, b); }
INLINE V plus(V q, V sf) { return Q6_Vqf32_vadd_Vqf32Vsf(q, sf); }
INLINE V plus_q(V a, V b) { return Q6_Vqf32_vadd_Vqf32Vqf32(a, b); }

INLINE V pad(int partial, int row_bytes, V value, V filler) {
  return partial ? Q6_V_vmux_QVV(Q6_Q_vsetq_R(row_bytes), value, filler) : value;
}
INLINE V clear_padding(int partial, int row_bytes, V value) { return pad(partial, row_bytes, value, Q6_V_vzero()); }

// The sum of all lanes of UNROLL qf32 accumulators, in every lane.
INLINE V sum_lanes(V *sums) {
  UNROLLED for (int step = 1; step < UNROLL; step *= 2)
    UNROLLED for (int u = 0; u + step < UNROLL; u += 2 * step) sums[u] = plus_q(sums[u], sums[u + step]);
  V total = sums[0];
  UNROLLED for (int bytes = 64; bytes >= 4; bytes /= 2) total = plus_q(total, Q6_V_vror_VR(total, bytes));
  return to_sf(total);
}
