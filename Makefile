GO ?= go
# The modules that use GoMLX name a newer Go than the rest, and the go command downloads it for them.
export GOTOOLCHAIN := auto
NEWEST_GO := $(shell sed -n 's/^toolchain //p' gomlx/go.mod)
LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)-$(NEWEST_GO)
RUFF_VERSION := 0.16.9
RUFF := bin/ruff-$(RUFF_VERSION)
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
APIDIFF := bin/apidiff-$(APIDIFF_VERSION)-$(NEWEST_GO)
LAST_RELEASE := 6e7c0638c5a06eae8210959123991e747b8199c5
ALL_MODULES := $(patsubst %/go.mod,%,$(wildcard ./go.mod */go.mod examples/*/go.mod))
MODULES := $(ALL_MODULES)
# Those without GoMLX share their builds with the root. For the others, each kind of build takes minutes.
CORE_MODULES := $(filter-out gomlx examples/gomlx examples/gpt,$(ALL_MODULES))
CUDA_PACKAGES := ./internal/cuda/... ./device/cuda ./cmd/cairn-gpu-check
PEERS ?= $(CURDIR)/bin/peers
# The Python client's tools, with conda-forge's PyTorch.
PYTHON_ENV := $(CURDIR)/bin/python
PYTHON ?= python3
DIST ?= dist
TAGS := integration,nfs
# Runs a command in each module, or in those of the second argument.
each = set -e; for module in $(or $(2),$(MODULES)); do (cd $$module && $(1)); done

.PHONY: build wheel sidecar gpu-check test test-python race lint lint-python integration integration-cuda integration-nfs integration-models integration-mpi integration-clusters integration-gpt integration-xla soak compat stored-runs require-root bench bench-restart bench-peers bench-python clean

build:
	CGO_ENABLED=0 $(GO) build -o bin/cairn ./cmd/cairn

# The Python client, with the cairn command inside. It needs pip. Set GOOS and GOARCH for another platform.
wheel:
	GO=$(GO) $(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir $(DIST) .

# Puts the command where the client in this checkout looks for it.
sidecar:
	CGO_ENABLED=0 $(GO) build -o python/cairn/bin/cairn ./cmd/cairn

# For a machine with a GPU and no Go. Set GOARCH=arm64 for a Grace or a Graviton.
gpu-check:
	CGO_ENABLED=0 GOOS=linux $(GO) build -o bin/cairn-gpu-check ./cmd/cairn-gpu-check

# The slowest package goes first, so that it does not run alone at the end.
packages = $$(test -d tests/e2e && echo ./tests/e2e) ./...

test:
	$(call each,$(GO) test -timeout 30m $(packages))

# Needs Linux, micromamba and git.
test-python: sidecar $(PYTHON_ENV)
	$(PYTHON_ENV)/bin/python -m pytest

$(PYTHON_ENV):
	micromamba create -y -q -p $@ -c conda-forge python=3.12 pytorch-cpu=2.13.0 torchdata=0.11.0 transformers=5.17.0 numpy safetensors pytest mypy=1.20.0 hatchling pip

# Runs the tests of stored runs in both modules, with some flags.
stored = $(GO) test -count 1 ./tests/compat -run StoredRuns $(1) && cd gomlx && $(GO) test -count 1 . -run StoredRuns $(1)

# Guards the promises between releases. It needs git, and the history back to the release.
compat: $(APIDIFF)
	$(GO) test -count 1 ./cmd/cairn -run FlagsAndJSONKeys
	GO=$(GO) tests/compat/api.sh $(CURDIR)/$(APIDIFF) $(LAST_RELEASE)
	$(call stored)
	GO=$(GO) GOTOOLCHAIN=$(NEWEST_GO) tests/compat/install.sh

$(APIDIFF):
	GOTOOLCHAIN=$(NEWEST_GO) GOBIN=$(CURDIR)/bin $(GO) install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	mv bin/apidiff $@

# Writes the runs of a new release, as in `make stored-runs RELEASE=2`. It never rewrites any.
stored-runs:
	$(call stored,-store $(or $(RELEASE),$(error set RELEASE)))

# Has the adapter require the root at VERSION, by default the newest commit of main.
require-root: VERSION ?= $(shell TZ=UTC git log -1 --abbrev=12 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h main)
require-root:
	cd gomlx && $(GO) mod edit -require github.com/cairn/cairn@$(VERSION)
	$(call each,$(GO) mod tidy)

# The race detector needs a C compiler.
race:
	$(call each,$(GO) test -race -timeout 30m $(packages))

lint: $(LINT)
	$(call each,$(GO) vet -tags $(TAGS) ./...,$(CORE_MODULES))
	$(call each,CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 $(GO) vet ./...,$(CORE_MODULES))
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 $(GO) build -o /dev/null ./cmd/cairn-gpu-check
	$(call each,$(GO) mod tidy -diff)
	$(call each,$(CURDIR)/$(LINT) run)

# Needs micromamba.
lint-python: $(RUFF) $(PYTHON_ENV)
	$(RUFF)/bin/ruff check --no-cache .
	$(RUFF)/bin/ruff format --no-cache --check --quiet python
	$(PYTHON_ENV)/bin/python -m mypy

$(RUFF):
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge ruff=$(RUFF_VERSION)

# Like apidiff, it reads only code for a Go that is no newer than its own.
$(LINT):
	GOTOOLCHAIN=$(NEWEST_GO) GOBIN=$(CURDIR)/bin $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

# Needs weed (SeaweedFS 4.18), minio, fake-gcs-server, azurite-blob, rclone, FUSE, Open MPI, MPICH, unshare, ip, promtool,
# and a python3 with numpy, safetensors, pyarrow and tensorboard.
integration: integration-cuda integration-mpi integration-clusters
	$(GO) test -p 1 -count 1 -tags integration -timeout 30m -run Integration -skip '$(CLUSTERS)' ./tests/e2e ./cmd/cairn
	$(GO) test -count 1 -tags integration -timeout 30m -run Integration ./storage/...
	$(GO) test -count 1 -tags integration -run Integration ./dataset/...

# Needs a C compiler, pkg-config, Open MPI with its headers, unshare and ip.
integration-mpi:
	cd examples/dataparallel && $(GO) vet -tags mpi . && $(GO) test -count 1 -tags integration -run Integration .

# Needs a C compiler, ptxas, and cuda.h and the driver's stub under CUDA_HOME, but no GPU.
integration-cuda: gpu-check
	CGO_ENABLED=0 $(GO) test -count 1 -tags integration $(CUDA_PACKAGES)

# Needs root, unshare, ip, Slurm and munge, and etcd, kubectl and the servers of Kubernetes.
CLUSTERS := Slurm|Kubernetes
integration-clusters:
	$(GO) test -count 1 -tags integration -timeout 30m -run '$(CLUSTERS)' ./cmd/cairn

# Needs micromamba, and downloads distilbert/distilgpt2. It takes minutes, so CI leaves it out.
integration-models: $(PYTHON_ENV) sidecar
	PATH=$</bin:$$PATH $(GO) test -count 1 -tags integration -v -run RealModel ./cmd/cairn
	$</bin/python -m pytest -m model

# Drills and trains examples/gpt, and runs its export in Python. It needs micromamba and takes minutes, so CI leaves it out.
integration-gpt: $(PEERS)/tiktoken
	cd examples/gpt && PATH=$</bin:$$PATH $(GO) test -count 1 -tags integration -timeout 20m -run Integration .

# Runs the adapter's tests on XLA. It needs Linux on x86-64, a C compiler and pip, and takes minutes, so CI leaves it out.
integration-xla: bin/xla
	cd gomlx && GOMLX_NO_AUTO_INSTALL=1 CAIRN_XLA_PLUGIN=$(CURDIR)/$</xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so $(GO) test -count 1 -tags xla -timeout 30m .

bin/xla:
	python3 -m pip install -q --no-deps --only-binary :all: --require-hashes --target $@ -r gomlx/testdata/xla-requirements.txt

# Needs apt-get, cpio and qemu-system-x86_64, in which it boots Debian's kernel. That takes minutes, so CI leaves it out.
integration-nfs:
	CGO_ENABLED=0 GOOS=linux GOARCH=amd64 $(GO) test -c -tags nfs -o bin/nfs/e2e.test ./tests/e2e
	cd bin/nfs && $(CURDIR)/testdata/rigs/nfs.sh e2e.test -test.v -test.timeout 25m -test.run 'KernelNFS$(NFS_TESTS)'

# Kills jobs at random until KILLS kills have hit a live process. SEED chooses other plans.
KILLS ?= 10000
SEED ?= 1
soak:
	cd tests/soak && $(GO) test -count 1 -timeout 0 -kills $(KILLS) -seed $(SEED)

# BENCH selects benchmarks, as in `make bench-peers BENCH=Save`.
BENCH ?= .
ROUNDS ?= 5
contests = $(GO) test -v -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime $(ROUNDS)x ./tests/bench

bench:
	$(contests)
	$(GO) test -p 1 -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime 5s $$($(GO) list ./... | grep -v /tests/bench)

# Needs what integration-clusters needs for Slurm.
bench-restart:
	$(GO) test -tags integration -run '^$$' -bench CrashToNextStep -benchtime $(ROUNDS)x ./cmd/cairn

# Needs Linux, micromamba, and 16 GiB of memory.
bench-peers: $(PEERS)/loaders $(PEERS)/dcp $(PEERS)/orbax
	CAIRN_PEERS=$(PEERS) $(contests)

# The Python client against the same peers, with the same needs.
bench-python: $(PEERS)/loaders sidecar
	PYTHONPATH=python $</bin/python python/bench/bench.py --rounds $(ROUNDS) '$(BENCH)'

# No one version of Python has all the peers.
$(PEERS)/loaders: PACKAGES := python=3.12 pip pytorch-cpu torchvision torchdata=0.11.0 numpy orjson pyarrow=25 datasets=5.0.1 webdataset=1.0.2 zstandard
$(PEERS)/loaders: FROM_PYPI := grain==0.2.19 litdata==0.2.78 mosaicml-streaming==0.13.0
$(PEERS)/tiktoken: PACKAGES := python=3.12 tiktoken safetensors numpy
$(PEERS)/dcp: PACKAGES := python=3.13 pytorch-cpu=2.14.1 safetensors numpy
$(PEERS)/orbax: PACKAGES := python=3.11 orbax-checkpoint=0.11.39 'jaxlib=*=cpu*'
$(PEERS)/%:
	micromamba create -y -q -p $@ -c conda-forge $(PACKAGES)
	$(if $(FROM_PYPI),$@/bin/pip install -q $(FROM_PYPI))

clean:
	rm -rf bin dist python/cairn/bin
