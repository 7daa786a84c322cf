PYTHON ?= python3
VENV ?= .venv
FLOOR ?= .venv-floor
LEARNING ?= .venv-learning
PEERS ?= .venv-peers
# Installed before the rest, so that pip does not pick a build of its own. For another: make TORCH='torch==2.9.1'
TORCH ?= torch==2.13.0
# Processes that run tests. With 0, pytest runs them itself.
JOBS ?= 2
# The GPU host's Python and processor, and any further packages that it lacks.
GPU_PYTHON ?= 3.12
GPU_MACHINE ?= x86_64
GPU_MORE ?=

ON_SPARK := spark and not own_spark and not slow
# Separate executors change how tasks are placed, stopped and resumed, and what they can import.
ON_CLUSTER := $(addprefix tests/conversion/test_,tasks.py rejects.py resuming.py transcoding.py) tests/storage
# The oldest libraries change what goes through Arrow, pandas, numpy's rules for types, Spark and Petastorm.
ON_FLOOR := $(addprefix tests/,integrations/petastorm released dataset sources/formats clips transforms conversion/planning storage \
	audio/codecs loading/test_loader.py loading/test_stored_audio.py) \
	tests/conversion/again $(addprefix tests/conversion/test_,convert.py appending.py applying.py tasks.py transcoding.py)
FLOOR_MARKS := 'not ranks and not slow and not (spark and spark_once) and (petastorm or not own_spark)'
BIN := $(abspath $(VENV))/bin
export SPARK_LOCAL_IP ?= 127.0.0.1
# Idle threads of OpenMP and OpenBLAS would spin, on cores that other tests need.
test test-floor test-connect test-cluster: export OMP_WAIT_POLICY = passive
test test-floor test-connect test-cluster: export OPENBLAS_NUM_THREADS = 1
# Tests start many interpreters, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs fuzz gpu gpu-wheels test test-long test-floor test-spark test-connect test-cluster test-install test-learning lint install clean
.PHONY: bench bench-jobs bench-cluster bench-large bench-memory bench-order bench-petastorm bench-scale bench-stores bench-trainer
.PHONY: bench-edits bench-models bench-stored

demo: install
	"$(BIN)/python" -m benchmarks.demo

test: install
	"$(BIN)/python" -m pytest -n $(JOBS) --dist loadgroup $(ARGS)

test-floor: $(FLOOR)/installed
	PETAUDIO_TEST_FLOOR=1 "$(FLOOR)/bin/python" -m pytest -n $(JOBS) --dist loadgroup \
		-m $(FLOOR_MARKS) $(ON_FLOOR) $(ARGS)

test-spark: test-connect test-cluster

test-connect: install
	PETAUDIO_TEST_SPARK=connect "$(BIN)/python" -m pytest -m '$(ON_SPARK)' $(ARGS)

test-cluster: install
	PETAUDIO_TEST_SPARK='local-cluster[2,1,1024]' "$(BIN)/python" -m pytest -m '$(ON_SPARK) and not spark_once' \
		$(ON_CLUSTER) $(ARGS)

test-long: install
	"$(BIN)/python" -m pytest -m slow $(ARGS)

fuzz: install
	"$(BIN)/python" -m pytest --hypothesis-profile fuzz tests/properties $(ARGS)

test-install: install
	TORCH='$(TORCH)' "$(BIN)/python" -m tests.check_install

test-learning: $(LEARNING)/installed
	"$(LEARNING)/bin/python" -m pytest -s tests/learning \
		tests/integrations/test_lightning.py $(ARGS)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The manual and the reference, as a site in build/site.
docs: install
	"$(BIN)/mkdocs" build --strict

bench: $(PEERS)/installed $(FLOOR)/installed
	"$(PEERS)/bin/python" -m benchmarks.speed --python "$(FLOOR)/bin/python" $(ARGS)

# What images for PyTorch tend to lack. omegaconf's parser has no wheel to download, but is pure Python.
gpu-wheels:
	rm -rf build/gpu-wheels build/gpu-site
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: --python-version $(GPU_PYTHON) --dest build/gpu-wheels \
		$(foreach glibc,2_17 2_24 2_27 2_28,--platform manylinux_$(glibc)_$(GPU_MACHINE)) \
		--platform manylinux2014_$(GPU_MACHINE) \
		soundfile soxr cachetools braceexpand 'omegaconf==2.3.*' cffi pycparser $(GPU_MORE)
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir build/gpu-wheels 'antlr4-python3-runtime==4.9.*'

build/gpu-site: $(wildcard build/gpu-wheels/*.whl)
	rm -rf $@
	$(if $^,$(PYTHON) -m pip install --quiet --no-index --no-deps --target $@ $^)

# In the host's own Python, which needs neither Spark nor librosa nor a network. It ends within ten minutes.
gpu: export PYTHONPATH := $(abspath build/gpu-site)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu: build/gpu-site
	$(PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch sees no GPU")'
	status=0; \
	timeout -k 2 210 $(PYTHON) -m pytest tests/loading/devices --ignore tests/loading/devices/test_cuda_mock.py || status=1; \
	timeout -k 2 290 $(PYTHON) -m benchmarks.speed --device cuda --workloads nsynth tacotron asr-wav \
		--seconds 1.5 --repeats 2 --minutes 3.75 $(ARGS) || status=1; \
	timeout -k 2 74 $(PYTHON) -m benchmarks.scaling --workloads tacotron asr-wav --workers 2 4 8 16 \
		--seconds 1 --repeats 1 || status=1; \
	exit $$status

bench-jobs: $(PEERS)/installed
	"$(PEERS)/bin/python" -m benchmarks.jobs $(ARGS)

bench-trainer: install
	"$(BIN)/python" -m benchmarks.trainer

bench-order: install
	"$(BIN)/python" -m benchmarks.order

bench-memory: install
	"$(BIN)/python" -m benchmarks.memory

bench-petastorm: $(FLOOR)/installed
	"$(FLOOR)/bin/python" -m benchmarks.petastorm_memory

bench-scale: install
	"$(BIN)/python" -m benchmarks.scale $(ARGS)

bench-cluster: install
	"$(BIN)/python" -m benchmarks.cluster $(ARGS)

bench-large: install
	"$(BIN)/python" -m benchmarks.large $(ARGS)

bench-stores: install
	"$(BIN)/python" -m benchmarks.stores $(ARGS)

bench-stored: install
	"$(BIN)/python" -m benchmarks.stored $(ARGS)

bench-models: install
	"$(BIN)/python" -m benchmarks.models $(ARGS)

bench-edits: install
	"$(BIN)/python" -m benchmarks.edits $(ARGS)

install: $(VENV)/installed

$(VENV)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet $(TORCH)
	"$(BIN)/python" -m pip install --quiet --editable '.[spark,ffmpeg,plot,dev]'
	"$(BIN)/python" -m pip install --quiet --no-deps 'tinysoundfont<0.4'  # Its PyAudio is only for playing.
	touch $@

# Petastorm comes last and alone: it pins setuptools below what torch asks for, and pip says so, but both run.
$(FLOOR)/installed: setup.cfg pyproject.toml tests/floor.txt
	$(PYTHON) -m venv $(FLOOR)
	"$(FLOOR)/bin/python" -m pip install --quiet $(TORCH)
	"$(FLOOR)/bin/python" -m pip install --quiet -c tests/floor.txt --editable '.[spark,delta,ffmpeg,plot]' \
		accelerate hypothesis lightning 'moto[server]' pytest pytest-xdist
	"$(FLOOR)/bin/python" -m pip install --quiet -c tests/floor.txt --no-warn-conflicts petastorm
	touch $@

# NeMo holds Lightning at an older release than the other environments have.
$(LEARNING)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(LEARNING)
	"$(LEARNING)/bin/python" -m pip install --quiet $(TORCH)
	"$(LEARNING)/bin/python" -m pip install --quiet $(TORCH) --editable '.[spark]' \
		audiomentations hypothesis 'nemo_toolkit[asr]>=3.0' pytest 'transformers[torch]'
	touch $@

# DALI comes without its libraries for images on a GPU, and its other dependencies before it.
# torchaudio and audiomentations would change torch and librosa. The former's optional libraries need CUDA's.
# torchcodec needs FFmpeg's libraries, and its later wheels need CUDA's.
$(PEERS)/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	"$(PEERS)/bin/python" -m pip install --quiet $(TORCH)
	"$(PEERS)/bin/python" -m pip install --quiet $(TORCH) --editable . datasets lhotse py-spy pylance spdl spdl-io \
		'torchcodec==0.13.*' webdataset kaldi-native-fbank transformers astunparse gast libcst makefun nvtx optree six
	"$(PEERS)/bin/python" -m pip install --quiet --no-deps nvidia-dali-cuda120 torchaudio audiomentations \
		numpy-minmax numpy-rms python-stretch
	rm -f "$(PEERS)"/lib/*/site-packages/torchaudio/lib/*.so
	touch $@

clean:
	rm -rf out build dist *.egg-info
