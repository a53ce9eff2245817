// Ordinary kernels with what could be mistaken for data or for a hang: float literals, tables, loops and barriers.
#define LANE __builtin_amdgcn_workitem_id_x()

kernel void polynomial(global float *out, global const float *in) {
  float x = in[LANE], y = 506.79f;
  y = y * x + 638.15f; y = y * x - 35.4f; y = y * x + 1165.78f; y = y * x + 0.0031f; y = y * x - 11.37f;
  y = y * x + 557.84f; y = y * x + 110.46f; y = y * x - 0.77f; y = y * x + 42.5f; y = y * x + 9000.1f;
  out[LANE] = y / (x + 3.3f);
}

kernel void constants(global volatile float4 *out) {
  out[LANE] = (float4)(1.5f, 22.5f, 333.5f, 4444.5f);
  out[LANE + 64] = (float4)(-7.25f, 0.125f, 96.0f, 1e5f);
  out[LANE + 128] = (float4)(12.0f, 13.0f, 14.0f, 15.0f);
}

kernel void reduce(global double *out, global const double *in, int count) {
  local double sums[256];
  double sum = 0;
  for (int i = LANE; i < count; i += 256) sum += in[i] / (i + 0.3);
  sums[LANE] = sum;
  for (int step = 128; step > 0; step /= 2) {
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
    __builtin_amdgcn_s_barrier();
    if (LANE < step) sums[LANE] += sums[LANE + step];
  }
  out[LANE] = sums[0];
}

kernel void search(global int *out, global const int *next, int wanted) {
  int at = LANE, steps = 0;
  while (at != wanted) { at = next[at]; steps += at % 7; }
  out[LANE] = steps + __builtin_amdgcn_readlane(at, __builtin_amdgcn_readfirstlane(steps) & 31);
}
