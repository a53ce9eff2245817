# tests/analyzer: a JetStream cluster, TLS with an independent client, the order of system calls, and a browser.
apt_install nats-server openssl curl strace chromium
