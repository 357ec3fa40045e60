# All that building SDS needs, without root. From the checkout:
#   conda env create -f deploy/environment.yml && conda activate sds
#   BERKELEYDB_DIR=$CONDA_PREFIX YES_I_HAVE_THE_RIGHT_TO_USE_THIS_BERKELEY_DB_VERSION=1 pip install .
# conda-forge's Berkeley DB is under the AGPL, which the second variable acknowledges: see NOTICE.
name: sds
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11
  - pip
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - libdb
  - libdeflate
  - libhwy
  - lz4-c
  - protozero
  - xxhash
  - zstd
  - mpich
