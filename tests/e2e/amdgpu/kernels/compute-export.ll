; gfx11.5 needs its priority sequence only after the exports of graphics shaders.
define amdgpu_cs void @exports(float %x) {
  call void @llvm.amdgcn.exp.f32(i32 12, i32 1, float %x, float poison, float poison, float poison, i1 true, i1 false)
  ret void
}
