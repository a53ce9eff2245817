# tests/e2e/hexagon: LLVM is the reference for text and for which packets are legal, and clang compiles kernels.
apt_install llvm-19 clang-19
