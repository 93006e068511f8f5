PYTHON ?= python3
CUDA ?= cuda12
BIN := .venv/bin
FLOOR := .venv-floor/bin
# Tests start many hundred processes. Each would compile what it imports, and start threads that only spin.
unexport PYTHONDONTWRITEBYTECODE
test: export OPENBLAS_NUM_THREADS := 1
test-%: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo kernels test test-slow test-old-cpus test-torch test-torch-cuda test-tables test-benchmarks test-rfdetr test-ultralytics soak races test-cuda test-toolkit test-gpu lint bench protos test-s3 test-ops test-image

demo: .venv/.base
	$(BIN)/augfeed demo

# Compiles the kernels of every preset, as the image's build does.
kernels: .venv/.base
	$(BIN)/python docker/image/compile_kernels.py

# These start many feeders, or wait for timeouts to pass.
SLOW := tests/server/monitoring tests/docs/test_pictures.py $(patsubst %,tests/client/test_%.py,failover local unequal_replicas validation) \
	$(patsubst %,tests/server/test_%.py,access any_recipe bad_samples changing_truth commands doctor plugins sharing storage streams \
		recent_partners token choices label_kinds prototxts yolo_feeds)

test: .venv/.test
	$(BIN)/pytest --numprocesses=2 $(addprefix --ignore=,$(SLOW))

test-slow: .venv/.test
	$(BIN)/pytest --numprocesses=2 $(SLOW)

PINNED := tests/server/test_pinned.py tests/augment/test_simd.py tests/augment/steps/test_pair_pinned.py
# The pinned samples, from kernels built for x86-64 with AVX2, and then with only SSE2 and no fused multiply-add.
test-old-cpus: .venv/.test
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma $(BIN)/pytest $(PINNED)
	NUMBA_CPU_NAME=x86-64 NUMBA_CPU_FEATURES= GLIBC_TUNABLES=glibc.cpu.hwcaps=-FMA,-FMA4,-AVX2,-AVX \
		$(BIN)/pytest $(PINNED)

# The PyTorch adapter and the examples, in an environment of their own: torch is large.
test-torch: .venv-torch/.ready
	OMP_NUM_THREADS=1 .venv-torch/bin/pytest tests/torch_adapter tests/examples

# FeedDataset's choice of transport under the real CuPy, with no GPU. It borrows the torch of test-torch.
test-torch-cuda: .venv-torch/.ready .venv-$(CUDA)/.on-cpu
	CUDA_ON_CPU=1 PYTHONPATH=$$(echo .venv-torch/lib/python3*/site-packages) \
		.venv-$(CUDA)/bin/pytest --gpu tests/torch_adapter/test_devices.py

# A short run of each script behind the manual's tables.
test-tables: .venv-torch/.ultralytics
	OMP_NUM_THREADS=1 .venv-torch/bin/pytest tests/benchmarks

# Rehearses benchmarks that need a GPU, on cuda-on-cpu. It takes minutes, so CI leaves it out.
# CuPy's packages come first, since torch may bring those of another CUDA.
test-benchmarks: .venv-torch/.ready .venv-$(CUDA)/.on-cpu
	CUDA_ON_CPU=1 PYTHONPATH=$$(echo "$(CURDIR)"/.venv-$(CUDA)/lib/python3*/site-packages):$$(echo "$(CURDIR)"/.venv-torch/lib/python3*/site-packages) \
		.venv-$(CUDA)/bin/pytest --gpu tests/benchmarks

# augfeed.ultralytics under the real Ultralytics, which joins the environment of test-torch.
test-ultralytics: .venv-torch/.ultralytics
	.venv-torch/bin/pytest tests/ultralytics_adapter

# The preset rfdetr and its example, beside RF-DETR itself.
test-rfdetr: .venv-rfdetr/.ready
	OMP_NUM_THREADS=1 .venv-rfdetr/bin/python -m pytest tests/rfdetr_model

# 32 clients and 100 kills. SOAK="--clients 6 --kills 14" is a short form.
soak: .venv/.base
	$(BIN)/python -m benchmarks.soak $(SOAK)

# 240 jobs, in three minutes. RACES="--rounds 5" is a short form.
races: .venv/.base
	$(BIN)/python -m benchmarks.races $(RACES)

# The tests that need CUDA, under the real CuPy but with no GPU. CUDA=cuda13 for that toolkit.
test-cuda: .venv-$(CUDA)/.on-cpu
	CUDA_ON_CPU=1 .venv-$(CUDA)/bin/pytest --gpu --numprocesses=2

# Those of them whose outcome can depend on CUDA's version: each kernel, nvJPEG, IPC and CUDA's errors.
TOOLKIT := tests/augment tests/client/test_cuda.py tests/client/test_step_batches.py \
	$(patsubst %,tests/server/test_%.py,nvjpeg gpu_jpeg gpu_sources) \
	tests/server/test_doctor.py::test_a_sound_gpu_passes_every_check \
	tests/server/test_gpu.py::test_running_out_of_memory_shrinks_the_cache_or_is_a_clear_error \
	tests/server/test_gpu_failures.py::test_auto_goes_on_with_the_cpu_and_says_why \
	tests/server/test_gpu_failures.py::test_a_lost_gpu_ends_the_feeder_and_a_replica_goes_on \
	tests/benchmarks/test_tables.py
test-toolkit: .venv-$(CUDA)/.on-cpu
	CUDA_ON_CPU=1 .venv-$(CUDA)/bin/pytest --gpu $(TOOLKIT)

# The tests that need CUDA, on a real GPU.
test-gpu: .venv-$(CUDA)/.ready
	.venv-$(CUDA)/bin/pytest --gpu

# Datasets in a real S3 server, which it installs.
test-s3: .venv/.test
	.ci/s3

# Prometheus, Compose, Kubernetes, Ray and the status page, also with a feeder on cuda-on-cpu. Installs what those need.
test-ops: .venv/.test .venv-$(CUDA)/.on-cpu
	CUDA=$(CUDA) .ci/ops

# As root: builds the image with buildah, with no engine or registry, and serves from it.
# make test-image VOC="IMAGES LABELS"; without them, generated scenes. TARGET=cuda for that image.
test-image: .venv/.base
	$(BIN)/python -m docker.try_image $(if $(TARGET),--target $(TARGET)) $(if $(VOC),--voc $(VOC))

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench VOC="IMAGES LABELS" STEREO=FOLDER; without them, on generated scenes.
bench: .venv/.bench
	$(BIN)/python -m benchmarks.compare $(if $(VOC),--voc $(VOC)) $(if $(STEREO),--stereo $(STEREO))

protos: .venv-floor/.ready
	PATH="$(CURDIR)/$(FLOOR):$$PATH" $(FLOOR)/python -m grpc_tools.protoc -Iprotos \
		--python_out=protos --mypy_out=quiet:protos protos/augfeed_protos/v1/*.proto
	PATH="$(CURDIR)/$(FLOOR):$$PATH" $(FLOOR)/python -m grpc_tools.protoc -Iprotos \
		--grpc_python_out=protos --mypy_grpc_out=quiet:protos protos/augfeed_protos/v1/feeder.proto

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

# One stamp for each extra of pyproject.toml.
.venv/.%: .venv/.base
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@

.venv-torch/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-torch
	.venv-torch/bin/pip install --quiet --no-compile --editable ".[test,examples]"
	touch $@

.venv-torch/.ultralytics: .venv-torch/.ready
	.venv-torch/bin/pip install --quiet --no-compile --editable ".[test-ultralytics]"
	touch $@

# RF-DETR wants an older torchmetrics, so it has an environment of its own, which borrows all else.
.venv-rfdetr/.ready: .venv-torch/.ready
	$(PYTHON) -m venv --without-pip $(@D)
	echo "import site; site.addsitedir('$$(echo "$(CURDIR)"/.venv-torch/lib/python3*/site-packages)')" \
		> "$$(echo $(@D)/lib/python3*/site-packages)/borrowed.pth"
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[rfdetr]"
	touch $@

.venv-$(CUDA)/.ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable ".[test,$(CUDA)]"
	touch $@

.venv-$(CUDA)/.on-cpu: .venv-$(CUDA)/.ready $(wildcard tests/cuda-on-cpu/install tests/cuda-on-cpu/*/*)
	$(@D)/bin/python tests/cuda-on-cpu/install $(@D)
	touch $@

.venv-floor/.ready: protos/requirements.txt
	$(PYTHON) -m venv .venv-floor
	$(FLOOR)/pip install --quiet --no-compile --requirement $<
	touch $@
