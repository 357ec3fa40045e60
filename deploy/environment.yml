# Builds SDS from the checkout, without root:
#   conda env create -f deploy/environment.yml && conda activate sds
#   pip install .
# conda-forge's Berkeley DB is version 6, which is under the AGPL: see NOTICE.
name: sds
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11,<3.14  # later ones may lack wheels of h5py and others
  - pip
  - cxx-compiler
  - cmake
  - ninja
  - libaec
  - libdb
  - libdeflate
  - libhwy
  - lz4-c
  - xxhash
  - zstd
  - mpich
