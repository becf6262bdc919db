# Every target first installs what it needs and this machine lacks (tools/setup.sh).

# Toolchains, the arm64 libraries, the virtual machine's kernel and the Debian 13 root are kept here.
export RIG ?= $(HOME)/.cache/pisight-rig
export PISIGHT_TEST_DATA ?= $(abspath ../shared/data)
export PATH := $(HOME)/.cargo/bin:$(RIG)/node/bin:$(PATH)

# One profile and one set of features, so that all targets share the built dependencies.
CARGO_FLAGS := --release --workspace --locked
TARGET := $(or $(CARGO_TARGET_DIR),target)
PISIGHT := $(TARGET)/release/pisight
# In its own directory, so that the two architectures can be built at the same time.
ARM := CARGO_TARGET_DIR=$(TARGET)/arm tools/for-arm.sh
ARCHITECTURE := $(shell dpkg --print-architecture 2>/dev/null)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: run build build-arm test test-arm test-arm-library test-arm-package test-vm test-debian13
.PHONY: test-home-assistant lint soak sanitize fuzz bench deb deb-native deb-arm
.NOTPARALLEL:

run: build
	$(PISIGHT) demo $(ARGS)

build:
	@tools/setup.sh build
	cargo build $(CARGO_FLAGS)

build-arm:
	@tools/setup.sh build arm
	$(ARM) cargo build $(CARGO_FLAGS)

test:
	@tools/setup.sh build test
	tools/test.sh native cargo test $(CARGO_FLAGS) --no-fail-fast --

# What depends on the instruction set, and the package, on an emulated Pi 5 and Pi 4.
test-arm: test-arm-library test-arm-package

test-arm-library:
	@tools/setup.sh build arm
	for cpu in cortex-a76 cortex-a72; do \
	    QEMU_CPU=$$cpu tools/test.sh $$cpu env $(ARM) cargo test $(CARGO_FLAGS) --lib --test drawing -- \
	        $(addprefix --skip ,event:: storage:: track:: rtsp:: test_scene::) || exit; \
	done

test-arm-package: deb-arm
	PISIGHT_OFFLINE=1 cargo test $(CARGO_FLAGS) --test commands -- --ignored --show-output arm64_package

test-vm: deb-native
	@tools/setup.sh test vm
	PISIGHT_OFFLINE=1 cargo test $(CARGO_FLAGS) --tests -- --ignored --test-threads 1 vm_

# Installs the package in a Debian 13 root, and records from libcamera's virtual camera there.
test-debian13: deb-native
	@tools/setup.sh debian13
	tools/debian13/test.sh $(RIG)/debian13 $(TARGET)/debian/pisight_$(VERSION)_$(ARCHITECTURE).deb

# The MQTT entities in a real Home Assistant core, which needs Python 3.14: PYTHON=PATH names one.
test-home-assistant: build
	@tools/setup.sh test home_assistant
	$(RIG)/home-assistant/bin/python tools/check_home_assistant.py $(PISIGHT)

lint:
	@tools/setup.sh build arm lint
	cargo fmt --all --check
	git grep -lE '^(#!/bin/(ba)?sh|# shellcheck shell)' -- ':!*.md' | xargs shellcheck --external-sources
	$(RIG)/lint/bin/ruff check
	$(RIG)/lint/bin/ruff format --check
	$(RIG)/lint/bin/mypy
	npm run --silent lint
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	$(ARM) cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings

# Every stage and output for 500,000 frames, which takes at least 17 minutes.
soak:
	@tools/setup.sh build test
	PISIGHT_SOAK_FRAMES=500000 cargo test $(CARGO_FLAGS) --test recording soak -- --nocapture

sanitize:
	@tools/setup.sh build
	tools/sanitize.sh

# Twenty times the damaged files of `make test`, and an overflow in the detector's crate is a failure.
fuzz:
	@tools/setup.sh build
	PISIGHT_OFFLINE=1 PISIGHT_FUZZ=20 cargo test $(CARGO_FLAGS) --lib --test models \
	    --config profile.release.package.pisight-inference.overflow-checks=true -- fuzz:: tests::model_file:: names::
	$(MAKE) build # That replaced the program with a slower one.

# ARGS='--only images rtsp' runs some of it.
bench: build
	@tools/setup.sh test arm bench
	python3 tools/bench $(ARGS)

deb: deb-native deb-arm

deb-native: build
	@tools/setup.sh deb
	packaging/build-deb.sh $(ARCHITECTURE) $(PISIGHT) $(PISIGHT) $(TARGET)/debian

ifeq ($(ARCHITECTURE),arm64)
deb-arm: deb-native
	@tools/setup.sh arm
else
deb-arm: build build-arm
	@tools/setup.sh deb
	packaging/build-deb.sh arm64 $(TARGET)/arm/aarch64-unknown-linux-gnu/release/pisight $(PISIGHT) $(TARGET)/debian
endif
