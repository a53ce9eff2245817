; Samples that return nothing, beside one that does. They are encoded as samples into v0.
define amdgpu_ps float @prefetch(<8 x i32> inreg %image, <4 x i32> inreg %sampler, float %x, float %y, ptr addrspace(3) %shared) {
  call void @llvm.amdgcn.image.sample.2d.nortn.f32(i32 15, float %x, float %y, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  %near = load volatile float, ptr addrspace(3) %shared
  %texel = call float @llvm.amdgcn.image.sample.1d.f32.f32(i32 1, float %y, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  call void @llvm.amdgcn.image.sample.1d.nortn.f32(i32 15, float %x, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  %sum = fadd float %texel, %near
  ret float %sum
}
