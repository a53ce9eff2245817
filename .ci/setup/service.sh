# tests/e2e/service: the package is installed in a small Debian, whose systemd runs in namespaces. promtool checks the
# metrics, and groff the man pages.
apt_install mmdebstrap dpkg-dev binutils groff-base shellcheck util-linux mount
if [ ! -d target/service/root ]; then
  rm -rf target/service/unfinished
  mkdir -p target/service
  # The package sources are this machine's own.
  sources=/etc/apt/sources.list.d/debian.sources
  [ -f "$sources" ] || sources=/etc/apt/sources.list
  mmdebstrap --quiet --variant=essential --include=systemd,dbus --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/locale/*' bookworm target/service/unfinished "$sources"
  mv target/service/unfinished target/service/root
fi
# Installing the package would start a Prometheus server.
if [ ! -x target/service/prometheus/usr/bin/promtool ]; then
  apt-get update -qq
  (cd target/service && apt-get download -qq prometheus && dpkg -x prometheus_*.deb prometheus && rm prometheus_*.deb)
fi
shellcheck systemd/build-deb systemd/debian/* tests/e2e/service/boot.sh
