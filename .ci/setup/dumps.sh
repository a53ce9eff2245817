# tests/e2e/dumps: real compiled code must never be taken for data.
apt_install clang-19 llvm-19
