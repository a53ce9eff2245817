# tests/e2e/tensix: LLVM is the reference for RISC-V text, and clang and lld build kernels.
apt_install llvm-19 clang lld
