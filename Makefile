# `make` builds what this machine can run, `make run` starts the trainer that suits it, and `make test` tests
# both. docs/building.md lists every target and variable.

VERSION := 0.1.0
BUILD ?= build
OPT ?= -O2
PREFIX ?= /usr/local
BIN := $(BUILD)/bin

MAKEFLAGS += --no-builtin-rules --no-print-directory
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
MAKEFLAGS += -j$(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
endif
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all run clean FORCE

SYSTEM := $(if $(filter Darwin,$(shell uname -s)),macos,linux)
include dev/make/$(SYSTEM).mk
include dev/make/detect.mk
include dev/make/deps.mk
include dev/make/compile.mk
include dev/make/generated.mk
include dev/make/tables.mk

TRAINERS := train_gpt2 $(if $(NVCC),train_gpt2cu)
PROGRAMS := $(TRAINERS) test_gpt2 $(if $(NVCC),test_gpt2cu)
# llm.c has programs of its own for these. Here the first two only change the default precision.
LLMC_PROGRAMS := train_gpt2fp32cu test_gpt2fp32cu profile_gpt2cu
EVERY_PROGRAM := train_gpt2 train_gpt2cu test_gpt2 test_gpt2cu $(LLMC_PROGRAMS)

all: $(PROGRAMS)

run: $(if $(and $(NVCC),$(VISIBLE_GPUS)),train_gpt2cu,train_gpt2)
	./$< $(ARGS)

clean:
	rm -rf $(BUILD) $(EVERY_PROGRAM)

# Programs are linked inside the build folder, so that several configurations can exist side by side.
$(EVERY_PROGRAM): %: $(BIN)/% FORCE
	@cmp -s $< $@ || { rm -f $@ && cp $< $@ && echo '  ready ./$@'; }

$(BIN)/train_gpt2: $(COMMANDS) $(BUILD)/train_gpt2.o $(EMBEDDED_TEXT) $(CPU_BACKEND)
	$(call link)
$(BIN)/test_gpt2: $(COMMANDS) $(BUILD)/test_gpt2.o $(CPU_BACKEND)
	$(call link)
$(BUILD)/parsers: $(BUILD)/dev/fuzz/parsers.o
	$(call link)
$(BUILD)/render_templates: $(BUILD)/dev/reference/render_templates.o
	$(call link)
$(BUILD)/write_logits: $(BUILD)/dev/reference/write_logits.o $(CPU_BACKEND)
	$(call link)
$(BIN)/train_%cu: $(COMMANDS) $(BUILD)/train_%cu.o $(CUDA_BACKEND) $(EMBEDDED_TEXT)
	$(call link,$(CUDA_LIBS))
$(BIN)/test_%cu: $(COMMANDS) $(BUILD)/test_%cu.o $(CUDA_BACKEND)
	$(call link,$(CUDA_LIBS))
$(BIN)/profile_gpt2cu $(BUILD)/time_ops: $(BUILD)/dev/cuda/time_ops.o $(BUILD)/dev/cuda/stand_in.o \
    $(CUDA_BACKEND) $(CPU_BACKEND)
	$(call link,$(CUDA_LIBS))
$(BUILD)/tune_products: $(BUILD)/dev/cuda/tune_products.o
	$(call link,$(CUDA_LIBS))

# The GPU programs' own sources are host code: only the CUDA backend goes through nvcc.
$(BUILD)/train_gpt2cu.o: train_gpt2.cu $(HOST_INPUTS)
	$(call compile,$(OPT))
$(BUILD)/test_gpt2cu.o: test_gpt2.cpp $(HOST_INPUTS)
	$(call compile,$(OPT) -DLLMC_CUDA)
$(BUILD)/train_gpt2fp32cu.o: train_gpt2.cu $(HOST_INPUTS)
	$(call compile,$(OPT) -DLLMC_DEFAULT_FP32)
$(BUILD)/test_gpt2fp32cu.o: test_gpt2.cpp $(HOST_INPUTS)
	$(call compile,$(OPT) -DLLMC_CUDA -DLLMC_DEFAULT_FP32)

include dev/make/test.mk
include dev/make/lint.mk
include dev/make/package.mk
-include $(wildcard $(BUILD)/*.d $(BUILD)/*/*.d $(BUILD)/dev/*/*.d)
