// A spread of ordinary code for the compiler to turn into packets. It is never run.

extern int sink(int, long long, double);
extern int table[4096];
static int hits;

#define ANY_TYPE(T, N)                                                                                    \
  T dot_##N(const T *a, const T *b, int n) {                                                              \
    T sum = 0;                                                                                            \
    for (int i = 0; i < n; i++) sum += a[i] * b[i];                                                       \
    return sum;                                                                                           \
  }                                                                                                       \
  void matmul_##N(T *restrict c, const T *a, const T *b, int n) {                                         \
    for (int i = 0; i < n; i++)                                                                           \
      for (int j = 0; j < n; j++) c[i * n + j] += a[i] * b[j] + 3;                                        \
  }                                                                                                       \
  void sort_##N(T *a, int n) {                                                                            \
    for (int i = 1; i < n; i++) {                                                                         \
      T key = a[i];                                                                                       \
      int j = i;                                                                                          \
      for (; j > 0 && a[j - 1] > key; j--) a[j] = a[j - 1];                                               \
      a[j] = key;                                                                                         \
    }                                                                                                     \
  }                                                                                                       \
  T choose_##N(T *p, int k, int (*call)(T)) {                                                             \
    switch (k) {                                                                                          \
      case 0: return p[1] < p[2] ? p[1] : p[700];                                                         \
      case 1: return (T)call(p[3]) + p[4];                                                                \
      case 2: p[5] += 7; return 0;                                                                        \
      case 3: hits++; return (T)table[k + (int)p[0]];                                                     \
      case 4: return (T)sink((int)p[0], (long long)p[1], (double)p[2]);                                   \
      default: return p[k] / p[0];                                                                        \
    }                                                                                                     \
  }

#define INTEGER(T, N)                                                                                     \
  ANY_TYPE(T, N)                                                                                          \
  T mix_##N(T *p, T x, int s) {                                                                           \
    for (; *p; p++) x = (T)((x << 3 ^ *p >> s) + (x & 0x5a5a5a5a) - __builtin_popcount((unsigned)x));     \
    if (x & 16) *p |= 4;                                                                                  \
    return x > 100 ? x % 7 : (T)__builtin_clz((unsigned)x);                                               \
  }                                                                                                       \
  T count_##N(T *p) { return __atomic_fetch_add(p, 1, __ATOMIC_SEQ_CST); }

INTEGER(signed char, i8)
INTEGER(unsigned char, u8)
INTEGER(short, i16)
INTEGER(unsigned short, u16)
INTEGER(int, i32)
INTEGER(unsigned, u32)
INTEGER(long long, i64)
ANY_TYPE(float, f32)
ANY_TYPE(double, f64)

#ifdef __HVX__
#include <hvx_hexagon_protos.h>

typedef long HVX_Vector __attribute__((vector_size(__HVX_LENGTH__), aligned(__HVX_LENGTH__)));
typedef long HVX_UVector __attribute__((vector_size(__HVX_LENGTH__), aligned(4)));
typedef long HVX_VectorPair __attribute__((vector_size(2 * __HVX_LENGTH__)));

void filter(HVX_Vector *restrict out, const HVX_Vector *in, const HVX_UVector *odd, int taps, int n) {
  HVX_Vector previous = Q6_V_vzero();
  for (int i = 0; i < n; i++) {
    HVX_VectorPair wide = Q6_Wh_vmpy_VubRb(in[i], taps);
    wide = Q6_Wh_vmpyacc_WhVubRb(wide, Q6_V_valign_VVI(in[i], previous, 1), taps);
    HVX_Vector narrow = Q6_Vub_vasr_VhVhR_sat(Q6_V_hi_W(wide), Q6_V_lo_W(wide), 4);
    out[i] = Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VubVub(narrow, odd[i]), narrow, Q6_Vb_vshuff_Vb(previous));
    previous = in[i];
  }
}

#if __HVX_ARCH__ >= 65
void gather(HVX_Vector *out, const HVX_Vector *offsets, int base, int n) {
  for (int i = 0; i < n; i++) {
    Q6_vgather_ARMVw(out + i, base, 4095, offsets[i]);
    Q6_vscatter_RMVwV(base, 4095, offsets[i], Q6_Vw_vrmpy_VbVb(offsets[i], offsets[i + 1]));
  }
}
#endif
#endif
