# `make test` runs every test. `make test-NAME` builds and runs dev/test/NAME_test.cpp alone.

.PHONY: test tests
HOST_TEST_SOURCES := $(sort $(wildcard dev/test/*_test.cpp))
CUDA_TEST_SOURCES := $(sort $(wildcard dev/cuda/*_test.cpp))
TEST_SOURCES := $(HOST_TEST_SOURCES) $(CUDA_TEST_SOURCES)
SINGLE_TESTS := $(HOST_TEST_SOURCES:%.cpp=$(BUILD)/%)
TESTS := $(BUILD)/host_tests $(if $(NVCC),$(BUILD)/cuda_tests)

GTEST_OBJECTS := $(if $(SYSTEM_GTEST_LIBS),,$(GTEST_DIR)/gtest-all.o $(GTEST_DIR)/gtest_main.o)
GTEST_FLAGS := $(if $(SYSTEM_GTEST_LIBS),,-isystem $(GTEST_DIR)/googletest/include)
# Tests take longer to compile than to run: their heavy work is in the backends and the trainers.
TEST_FLAGS := -O0 $(GTEST_FLAGS)

# Compiling the library's headers is most of the cost of a test, so each suite is one translation unit.
# It includes copies of the tests, in which each anonymous namespace lies inside one named after its file.
JOINED_TESTS := $(BUILD)/generated/host_tests.cpp $(BUILD)/generated/cuda_tests.cpp
TEST_COPIES := $(TEST_SOURCES:%=$(BUILD)/generated/%)

$(TEST_COPIES): $(BUILD)/generated/%: %
	@mkdir -p $(@D) && sed 's|^namespace {$$|namespace $(basename $(<F)) { &|; s|^}  // namespace$$|} &|' $< > $@
$(BUILD)/generated/host_tests.cpp: $(HOST_TEST_SOURCES:%=$(BUILD)/generated/%)
$(BUILD)/generated/cuda_tests.cpp: $(CUDA_TEST_SOURCES:%=$(BUILD)/generated/%)
$(JOINED_TESTS): $(call setting,tests,$(TEST_SOURCES))
	@printf '$(HASH)include "%s"  // NOLINT(bugprone-suspicious-include)\n' \
	    $(patsubst $(@D)/%,%,$(filter %.cpp,$^)) > $@

# The GPU's tests are optimised all the same, because they fill and compare large tensors.
$(BUILD)/cuda_tests.o: TEST_FLAGS += $(OPT:-O2=-O1)
$(BUILD)/host_tests.o $(BUILD)/cuda_tests.o: $(BUILD)/%.o: $(BUILD)/generated/%.cpp $(HOST_INPUTS) $(GTEST_OBJECTS)
	$(call compile,$(TEST_FLAGS) -fmacro-prefix-map=$(BUILD)/generated/=)

PRECOMPILED := $(BUILD)/include/precompiled.h
$(PRECOMPILED): dev/test/precompiled.h
	@mkdir -p $(@D) && grep '^$(HASH)include' $< > $@
$(PRECOMPILED).gch: $(PRECOMPILED) $(HOST_INPUTS) $(GTEST_OBJECTS) $(call setting,test,$(TEST_FLAGS))
	$(call compile,$(TEST_FLAGS),c++-header)
$(SINGLE_TESTS:=.o): $(BUILD)/%.o: %.cpp $(PRECOMPILED).gch
	$(call compile,$(TEST_FLAGS) -include $(PRECOMPILED))

$(BUILD)/host_tests $(SINGLE_TESTS): %: %.o $(CPU_BACKEND) $(EMBEDDED_TEXT) $(GTEST_OBJECTS)
	$(call link,$(SYSTEM_GTEST_LIBS))

$(BUILD)/cuda_tests: $(BUILD)/cuda_tests.o $(BUILD)/dev/cuda/plain_matmul.o $(CUDA_BACKEND) $(CPU_BACKEND) $(GTEST_OBJECTS)
	$(call link,$(SYSTEM_GTEST_LIBS) $(CUDA_LIBS) -Wl$(COMMA)--wrap=cublasLtMatmul)

tests: $(TESTS) $(PROGRAMS:%=$(BIN)/%)

test: tests
	@LLMC_BIN_DIR=$(abspath $(BIN)) dev/make/run_tests.sh $(TESTS)

# This builds no trainer. For a test that starts one, `make train_gpt2` first.
test-%: $(BUILD)/dev/test/%_test FORCE
	LLMC_BIN_DIR=$(abspath $(BIN)) $< $(ARGS)
