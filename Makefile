# The system's Python, because python3-dev has its headers.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
BIN := $(CURDIR)/.venv/bin
UV := $(BIN)/uv --quiet
CONDA := $(firstword $(shell for name in micromamba mamba conda; do command -v $$name || true; done))
VERSIONS := 3.11 3.12 3.13
CONDA_PINS := $(wildcard scripts/conda-pins/linux-$(subst x86_64,64,$(shell uname -m))/*.txt)
PACKAGES := proto core models reorganizers server client
# Folders are listed too, so that deleting a file also reinstalls.
SOURCES := $(shell find $(PACKAGES) -name __pycache__ -prune -o -print) CMakeLists.txt pyproject.toml
CXX_FILES := $(shell find core client server tests benchmarks -name '*.cc' -o -name '*.h' -o -name '*.c')
# Those that this checkout has. tests/test_released.py opens a home made by each.
RELEASED := $(shell for commit in $$(cat tests/released-commits.txt); do \
	git cat-file -e "$$commit^{commit}" 2>/dev/null && echo build/released/$$commit; done)
PYTEST := $(BIN)/pytest -rfEs

# Found anew at each use, as `make debian` may install it. With relative paths, all checkouts share its cache.
export CMAKE_CXX_COMPILER_LAUNCHER = $(shell command -v ccache)
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

.PHONY: setup demo test test-release bench dist lint quick-lint format pin pin-new parallel-hdf5 debian debian-test

setup: .venv/installed

demo: setup
	$(BIN)/sds demo

# Linting and downloading leave a core idle. Tests often wait, so there are more at once than two cores would take,
# and clang-tidy gets what time is left.
test: debian
	$(MAKE) --no-print-directory --jobs 2 --output-sync debian-test .venv/dependencies parallel-hdf5
	$(MAKE) --no-print-directory setup
	$(MAKE) --no-print-directory --jobs 2 --output-sync quick-lint $(RELEASED)
	nice -n 19 scripts/tidy >build/tidy.log 2>&1 & tidy=$$!; \
	$(PYTEST) -n $$(( $$(nproc) < 3 ? 3 : 4 )) --dist loadgroup; status=$$?; \
	wait $$tidy || { cat build/tidy.log; exit 1; }; exit $$status

test-release: setup debian-test $(if $(CONDA),build/bare)
	$(PYTEST) -m release

bench: setup debian-test
	$(BIN)/python benchmarks/run.py $(ARGS)

dist: .venv/dependencies
	$(if $(CONDA),,$(error The wheels' compiler comes from conda-forge: install micromamba, mamba or conda))
	@scripts/install-debian-packages scripts/debian-packages-dist.txt
	scripts/build-wheels $(CONDA) $(VERSIONS)

build/bare: $(SOURCES) $(CONDA_PINS) .venv/dependencies
	$(MAKE) dist VERSIONS=$(lastword $(VERSIONS))
	scripts/make-bare-system $(CONDA) $(lastword $(VERSIONS))

lint: quick-lint
	scripts/tidy

quick-lint: setup debian-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy $(PACKAGES:%=-p sds.%)  # as installed, with the generated stubs
	MYPYPATH=benchmarks $(BIN)/mypy benchmarks

format: .venv/dependencies debian-test
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	clang-format -i $(CXX_FILES)

pin: $(BIN)/uv
	$(if $(CONDA),,$(error Some pins are of conda-forge's packages: install micromamba, mamba or conda))
	scripts/pin-python-packages --upgrade
	for name in $(basename $(notdir $(CONDA_PINS))); do scripts/conda-environment $(CONDA) pin $$name || exit; done

pin-new: $(BIN)/uv
	scripts/pin-python-packages

debian:
	@scripts/install-debian-packages scripts/debian-packages.txt

debian-test:
	@scripts/install-debian-packages scripts/debian-packages-test.txt

parallel-hdf5:
	$(if $(CONDA),scripts/conda-environment $(CONDA) create $@ build/$@,\
		@echo "No micromamba, mamba or conda: the tests on parallel HDF5 1.14 are skipped.")

# Not optimized: it only makes small homes. The first release needs libprotozero-dev, among the tests' packages.
build/released/%: | .venv/dependencies debian-test
	rm -rf $@.partial
	mkdir -p $@.partial/source
	git archive $* | tar -x -C $@.partial/source
	$(UV) pip install --python $(BIN)/python --no-deps --no-build-isolation --compile-bytecode \
		-C cmake.build-type=None -C cmake.define.CMAKE_UNITY_BUILD=ON -C cmake.define.CMAKE_UNITY_BUILD_BATCH_SIZE=16 \
		-C build-dir=build --target $@.partial/installed $@.partial/source
	mv $@.partial/installed $@
	rm -rf $@.partial

$(BIN)/pip: | debian
	$(PYTHON) -m venv .venv

$(BIN)/uv: requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.txt uv
	touch $@

.venv/dependencies: requirements.txt $(BIN)/uv
	$(UV) pip install --python $(BIN)/python --compile-bytecode -r requirements.txt \
		--build-constraints requirements.txt
	touch $@

.venv/installed: .venv/dependencies $(SOURCES)
	$(UV) pip install --python $(BIN)/python --no-deps --no-build-isolation --reinstall \
		--config-setting build-dir=build/cmake .
	$(BIN)/python -c "import compileall, sds; compileall.compile_dir(sds.__path__[0], quiet=1)"
	touch $@
