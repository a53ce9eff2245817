; Shaders, for what OpenCL cannot reach: interpolation, images, buffers and exports.

define amdgpu_ps void @sample(<8 x i32> inreg %image, <4 x i32> inreg %sampler, float %u, float %v, float %bias) {
  %scaled = fmul float %u, %bias
  %texel = call <4 x float> @llvm.amdgcn.image.sample.b.2d.v4f32.f32.f32(i32 15, float %bias, float %v, float %scaled, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  %red = extractelement <4 x float> %texel, i32 0
  %alpha = extractelement <4 x float> %texel, i32 3
  %near = call <4 x float> @llvm.amdgcn.image.gather4.lz.2d.v4f32.f32(i32 1, float %alpha, float %red, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  %slope = call float @llvm.amdgcn.image.sample.d.2d.f32.f32.f32(i32 2, float %u, float %red, float %bias, float %v, float %alpha, float %u, <8 x i32> %image, <4 x i32> %sampler, i1 0, i32 0, i32 0)
  %green = extractelement <4 x float> %near, i32 1
  %root = call float @llvm.amdgcn.rsq.f32(float %slope)
  %blue = fmul float %root, %green
  call void @llvm.amdgcn.exp.f32(i32 0, i32 15, float %red, float %green, float %blue, float %alpha, i1 1, i1 1)
  ret void
}

define amdgpu_vs void @fetch(<4 x i32> %divergent, <4 x i32> inreg %buffer, i32 %index, i32 inreg %offset) {
  %vertex = call <4 x float> @llvm.amdgcn.struct.buffer.load.format.v4f32(<4 x i32> %divergent, i32 %index, i32 12, i32 0, i32 1)
  %typed = call float @llvm.amdgcn.raw.tbuffer.load.f32(<4 x i32> %buffer, i32 %index, i32 %offset, i32 22, i32 0)
  %scalar = call float @llvm.amdgcn.s.buffer.load.f32(<4 x i32> %buffer, i32 %offset, i32 0)
  call void @llvm.amdgcn.raw.buffer.store.v4f32(<4 x float> %vertex, <4 x i32> %buffer, i32 %index, i32 0, i32 2)
  %x = extractelement <4 x float> %vertex, i32 0
  %y = fadd float %x, %typed
  call void @llvm.amdgcn.exp.f32(i32 12, i32 7, float %x, float %y, float %scalar, float poison, i1 1, i1 0)
  call void @llvm.amdgcn.raw.buffer.store.f32(float %y, <4 x i32> %buffer, i32 6, i32 0, i32 0)
  ret void
}
