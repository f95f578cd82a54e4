# What the project's own Python tests need beyond tests/acceptance/environment.yml. One conda-forge package a line.
channels: [conda-forge]
dependencies:
  - pytest-xdist
