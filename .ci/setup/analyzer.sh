# tests/e2e/analyzer: a JetStream cluster, a proxy, TLS with an independent client, the order of system calls, and a browser.
apt_install nats-server nginx-light openssl curl strace chromium
