# tests/e2e/card: Tenstorrent's own client runs on the fake driver, and its packages are the reference for the chip tables.
apt_install g++ util-linux mount
pip install --quiet --disable-pip-version-check tt-exalens==0.4.2 tt-umd==0.9.14 pyelftools==0.32
# Only its files are read, so it need not suit this Python.
export TTNN_WHEEL="$PWD/target/vendor/ttnn-0.81.1-cp312-cp312-manylinux_2_34_x86_64.whl"
[ -f "$TTNN_WHEEL" ] || pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all: \
  --python-version 3.12 --platform manylinux_2_34_x86_64 --dest target/vendor ttnn==0.81.1
