; Two matrix results that are copied out of their AGPRs for GDS instructions.
define amdgpu_kernel void @barrier(<4 x i32> %sums, i32 %a) {
  %product = call <4 x i32> @llvm.amdgcn.mfma.i32.4x4x4i8(i32 %a, i32 %a, <4 x i32> %sums, i32 0, i32 0, i32 0)
  %first = extractelement <4 x i32> %product, i32 2
  %second = extractelement <4 x i32> %product, i32 3
  call void @llvm.amdgcn.ds.gws.barrier(i32 %first, i32 0)
  call void @llvm.amdgcn.ds.gws.barrier(i32 %second, i32 0)
  ret void
}
