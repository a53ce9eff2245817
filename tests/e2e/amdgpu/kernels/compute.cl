// Kernels that make the compiler use many encodings and insert every kind of wait.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define ID __builtin_amdgcn_workitem_id_x()
#define PASTE(a, b) a##b
#define NAME(a, b) PASTE(a, b)

#define ARITHMETIC(T)                                                                      \
  kernel void NAME(arithmetic_, T)(global T *out, global const T *in, T scale, int count) { \
    T sum = in[ID];                                                                        \
    for (int i = 0; i < count; i++) {                                                      \
      T value = in[ID * 3 + i];                                                            \
      sum = value > sum ? sum * scale + value : (sum - value) / (scale + (T)3);            \
    }                                                                                      \
    out[ID] = sum;                                                                         \
  }
ARITHMETIC(float) ARITHMETIC(double) ARITHMETIC(half) ARITHMETIC(int) ARITHMETIC(ulong) ARITHMETIC(short)
ARITHMETIC(float4) ARITHMETIC(half2) ARITHMETIC(uchar4) ARITHMETIC(double2) ARITHMETIC(short2) ARITHMETIC(long)
ARITHMETIC(int4) ARITHMETIC(long2) ARITHMETIC(ushort8) ARITHMETIC(char8) ARITHMETIC(half8) ARITHMETIC(uint8)
ARITHMETIC(double4) ARITHMETIC(ulong2)

kernel void bits(global uint4 *data, uint shift) {
  uint4 v = data[ID];
  v.x = __builtin_popcount(v.y) + __builtin_clz(v.z) + (v.w >> shift & 0x3ff);
  v.y = __builtin_bitreverse32(v.x) ^ __builtin_bswap32(v.w) ^ 0x12345678;
  v.z = (v.z & 0xffff) * (v.w >> 24) + (ushort)(v.x >> 16);
  data[ID] = v;
}

kernel void transcendental(global float *data) {
  float x = __builtin_amdgcn_rcpf(data[ID]);
  float y = __builtin_amdgcn_sinf(x) * x;
  data[ID] = __builtin_amdgcn_rsqf(y) + __builtin_amdgcn_cosf(y + 0.5f) - __builtin_fabsf(__builtin_sqrtf(y));
}

kernel void lanes(global int *data) {
  int value = data[ID];
  int lane = __builtin_amdgcn_readfirstlane(value);
  value += __builtin_amdgcn_readlane(value * 3, lane);
  value += __builtin_amdgcn_ds_swizzle(value, 0x041f) + __builtin_amdgcn_ds_swizzle(value, 0x80b1);
#if GENERATION >= 8
  value += __builtin_amdgcn_update_dpp(value, value + 1, 0x111, 0xf, 0xf, false);
  value ^= __builtin_amdgcn_mov_dpp(value, 0x1b, 0xf, 0xa, true);
  value += __builtin_amdgcn_ds_bpermute(value, lane);
#endif
#if GENERATION >= 10
  if (value > 7)
    value = __builtin_amdgcn_permlanex16(value, value, 0x76543210, lane, false, false);
#endif
  data[ID] = value;
}

kernel void pointer_from_a_lane(global ulong *data) {
  ulong address = data[ID];
  ulong uniform = (ulong)(uint)__builtin_amdgcn_readfirstlane(address >> 32) << 32;
  uniform |= (uint)__builtin_amdgcn_readfirstlane(address);
  data[ID] = ((global volatile uint *)uniform)[ID] + *(constant uint *)uniform;
}

kernel void wide_stores(global volatile int4 *data, int seed) {
  for (int i = 0; i < 6; i++)
    data[ID + 64 * i] = (int4)(seed + i, ID * i, i, seed ^ ID);
}

kernel void hardware_registers(global int *out, int mode) {
  __builtin_amdgcn_s_setreg(1 | 3 << 11, mode);
  __builtin_amdgcn_s_setreg(1 | 4 << 6 | 3 << 11, 5);
  out[0] = __builtin_amdgcn_s_getreg(1 | 7 << 11);
  __builtin_amdgcn_s_sendmsg(1, mode + 1);
  __builtin_amdgcn_s_sleep(2);
}

kernel void reduce(global float *out, global const float *in, int count) {
  local float shared[256];
  shared[ID] = in[ID] + in[ID + 256] + in[ID + 1024];
  for (int step = count; step > 0; step /= 2) {
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
    __builtin_amdgcn_s_barrier();
    if (ID < step)
      shared[ID] += shared[ID + step] * shared[ID + step + 8] + in[step];
  }
  out[ID] = shared[0];
}

kernel void atomics(global int *counters, local int *shared, global long *wide) {
  int ticket = __atomic_fetch_add(&counters[0], ID, __ATOMIC_RELAXED);
  __atomic_fetch_max(&shared[ID & 7], ticket, __ATOMIC_RELAXED);
  long expected = ticket;
  __atomic_compare_exchange_n(&wide[ID], &expected, 9, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  counters[ID] = expected + __builtin_nontemporal_load(&counters[ticket]);
}

kernel void private_array(global int *data, int count) {
  volatile int table[48];
  for (int i = 0; i < count; i++)
    table[i % 48] = data[i] * ID;
  data[ID] = table[data[ID]];
}

__attribute__((noinline)) float helper(float x, global float *table) { return table[(int)x] / x; }

kernel void branches(global float *data, int mode) {
  float x = data[ID];
  switch ((int)x + mode) {
  case 1: x = helper(x, data); break;
  case 5: while (x < 100.0f) x = x * x + data[(int)x]; break;
  case 9: x = mode > 3 ? -x : 0.15915494f; break;
  }
  data[ID] = x;
}

#ifdef MATRIX
typedef float float32 __attribute__((ext_vector_type(32)));

#define MULTIPLY(name, Sum, Input)                                     \
  kernel void name(global Sum *out, global Input *in, int count) {     \
    Sum sum = out[ID];                                                 \
    for (int i = 0; i < count; i++)                                    \
      sum = __builtin_amdgcn_##name(in[i], in[ID], sum, 0, 0, 0);      \
    out[ID] = __builtin_amdgcn_##name(in[0] * in[1], in[ID], sum + sum, 0, 0, 0); \
  }
MULTIPLY(mfma_f32_32x32x1f32, float32, float)
MULTIPLY(mfma_f32_16x16x4f32, float4, float)
MULTIPLY(mfma_f32_4x4x4f16, float4, half4)
MULTIPLY(mfma_f32_32x32x8f16, float16, half4)
#if MATRIX > 1
MULTIPLY(mfma_f64_16x16x4f64, double4, double)
MULTIPLY(mfma_f64_4x4x4f64, double, double)
#endif

kernel void dots(global float *out, global half2 *in) {
  out[ID] = __builtin_amdgcn_fdot2(in[ID], in[ID + 64], out[ID], false) * 3.0f;
}
#endif
