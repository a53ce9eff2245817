# tests/e2e/agent: zstd checks the files, clang builds a kernel, and addr2line is the reference for names.
apt_install zstd clang lld binutils unzip
