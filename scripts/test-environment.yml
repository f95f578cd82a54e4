# What the project's own Python tests need beyond tests/acceptance/environment.yml. One package a line:
# from conda-forge, or below `pip:` from PyPI.
channels: [conda-forge]
dependencies:
  - pytest-xdist
  - openssl
  - jsonschema
  - junitparser
  - pyyaml
  - scikit-learn
  - lz4
  - keras
  - pip:
      - diffusers==0.44.0
      - gcp-storage-emulator==2026.7.19
      - gcsfs==2026.12.0
      - gguf==0.19.0  # conda-forge's has no MXFP4
      - google-auth==2.63.7
      - onnxscript==0.7.2  # for torch's newer ONNX exporter
      - playwright==1.66.1
      - s3fs==0.4.2  # later ones need aiobotocore, which would replace the botocore of conda-forge
