name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: make test
      - name: Keep the JUnit results
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: junit
          path: build/junit/
      - name: Keep the logs and waveforms of a failure
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: cocotb
          path: build/cocotb/
