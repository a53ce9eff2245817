# tests/e2e/views: a browser, a terminal, Graphviz, and the readers that Perfetto and DuckDB publish.
apt_install chromium fonts-dejavu-core graphviz tmux
pip install --quiet --disable-pip-version-check perfetto==0.59.1 duckdb==2.0.1
