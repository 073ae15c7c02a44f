# For `snakemake --software-deployment-method conda`. Jobs import wsod itself from where Snakemake found it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu>=2.7
  - torchvision>=0.22
  - timm>=1.0.20
  - numba>=0.61
  - numpy>=2.0
  - opencv>=4.10
  - pandas>=2.2
  - pillow>=11.3
  - tifffile>=2025.5.10
  - imagecodecs>=2025.3.30
  - pyarrow>=17
  - pydantic>=2.9
  - pyyaml>=6
  - safetensors>=0.4
  - filelock>=3.20
  - threadpoolctl>=3.5
  - jinja2>=3.1
  - scipy>=1.13
  - zarr>=3.1,<4
  - pip
  - pip:
      - pillow-heif>=1.8
      - transformers>=5.27
