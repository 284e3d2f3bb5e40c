name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  local-engine:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run

  official-image:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - image: elasticsearch:9.5.3
            security-off: xpack.security.enabled=false
          - image: elasticsearch:8.19.16
            security-off: xpack.security.enabled=false
          - image: opensearchproject/opensearch:3.5.0
            security-off: DISABLE_SECURITY_PLUGIN=true
          - image: opensearchproject/opensearch:2.19.1
            security-off: DISABLE_SECURITY_PLUGIN=true
    services:
      engine:
        image: ${{ matrix.image }}
        env:
          discovery.type: single-node
          cluster.routing.allocation.disk.threshold_enabled: "false"
          DISABLE_INSTALL_DEMO_CONFIG: "true"
          ES_JAVA_OPTS: -Xms2g -Xmx2g
          OPENSEARCH_JAVA_OPTS: -Xms2g -Xmx2g
        ports:
          - 127.0.0.1:9200:9200
        options: >-
          --env ${{ matrix.security-off }}
          --health-cmd "curl --fail --silent localhost:9200/_cluster/health"
          --health-interval 5s
          --health-retries 40
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          activate-environment: true
      # The runners have no GPU, and the CUDA build of torch is several gigabytes.
      - run: uv pip install --torch-backend cpu --editable ".[dev]"
      - run: pytest
        env:
          QUADLENS_TEST_URL: http://127.0.0.1:9200
