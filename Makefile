PYTHON ?= python3
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python .venv --constraints requirements.lock
OLDEST_TESTS := cli core datasets enhance masking messages pipeline reconstruction recordings slam tracking
UD := .venv/bin/underwater-detect

# uv installs no bytecode. Without a cache, each process spends seconds compiling torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest lint lock reefnet agw-yolov8 pconv-yolov8

demo: .venv/base-installed
	$(UD) demo -o demo --overwrite

test: .venv/all-installed
	tools/loopback-only .venv/bin/python -m pytest $(ARGS)

# The tests that need neither torch nor ROS, with Humble's Python and numpy.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest $(addprefix test/,$(OLDEST_TESTS)) $(ARGS)

lint: .venv/all-installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# ARGS=--upgrade moves every package to its latest release.
lock: | $(UV)
	$(UV) pip compile --quiet setup.py tools/requirements-test.txt --all-extras --universal \
		--python-version $(file < .python-version) --generate-hashes --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

# Each of these trains a shipped model again, into runs/, and resumes where it stopped.
reefnet: .venv/train-installed
	$(UD) train config/data/public.yaml -o runs/$@ --recipe $@-shipped $(ARGS)
	$(UD) export runs/$@ -o runs/$@.onnx --overwrite --int8 config/data/public.yaml

agw-yolov8: DATA := seabed
pconv-yolov8: DATA := movers
agw-yolov8 pconv-yolov8: .venv/train-installed
	$(UD) ablate $@-shipped yolov8n-$(DATA) --data config/data/$(DATA).yaml -o runs/$@ $(ARGS)
	$(UD) export runs/$@/$@-shipped -o runs/$@.onnx --overwrite

# In the checkout, pyenv's python3 would fail if it lacks the version in .python-version.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check uv

# uv finds the interpreter that .python-version names, or downloads it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear --seed --no-project .venv

.venv/base-installed: .venv/pyvenv.cfg setup.py requirements.lock | $(UV)
	$(INSTALL) -e .
	touch $@

.venv/train-installed: .venv/pyvenv.cfg setup.py requirements.lock | $(UV)
	$(INSTALL) -e ".[train]"
	touch $@ .venv/base-installed

.venv/all-installed: .venv/pyvenv.cfg setup.py requirements.lock tools/requirements-test.txt | $(UV)
	$(INSTALL) -r tools/requirements-test.txt -e ".[gpu,train,onnx,slam,reconstruct,cluster]"
	.venv/bin/python tools/build_message_packages.py
	.venv/bin/python -m underwater_detect.slam.install
	touch $@ .venv/base-installed .venv/train-installed

.venv-oldest/installed: setup.py constraints.txt | $(UV)
	$(UV) venv --clear --no-project --python 3.10 .venv-oldest
	$(UV) pip install --quiet --python .venv-oldest --constraints constraints.txt \
		hypothesis mcap psutil pytest pytest-timeout pytest-xdist -e ".[slam,reconstruct]"
	touch $@
