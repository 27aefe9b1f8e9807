# What the build writes or fetches for itself.

# The offline demo trains on the project's own text. It is an object of its own, so that an edit anywhere
# costs the trainers only a link.
EMBEDDED_TEXT := $(BUILD)/embedded_text.o
EMBEDDED_FILES := $(sort $(wildcard README.md docs/*.md *.cpp *.cu llmc/*/*.h llmc/*/*.cuh llmc/*/*/*.cuh))
COMMIT := $(if $(wildcard .git),$(shell git rev-parse --short HEAD 2>/dev/null))
FULL_VERSION := $(VERSION)$(COMMIT:%=+%)

$(BUILD)/include/embedded_text.h: dev/make/embed_text.sh
	@mkdir -p $(@D) && $< header > $@

$(BUILD)/generated/embedded_text.cpp: dev/make/embed_text.sh $(EMBEDDED_FILES) \
    $(call setting,embedded,$(FULL_VERSION) $(EMBEDDED_FILES))
	@mkdir -p $(@D) && $< source $(FULL_VERSION) $(EMBEDDED_FILES) > $@

$(EMBEDDED_TEXT): $(BUILD)/generated/embedded_text.cpp $(HOST_INPUTS)
	$(call compile,-O0)

# These two are fetched only if the system lacks them.
JSON_URL := https://github.com/nlohmann/json/releases/download/v3.11.3/json.hpp
JSON_SHA256 := 9bea4c8066ef4a1c206b2be5a36302f8926f7fdc6087af5d20b417d0cf103ea6
GTEST_URL := https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
GTEST_SHA256 := 8ad598c73ad796e0d8280b082cebd82a630d73e73cd3c70057938a6501bba5d7
GTEST_DIR := $(BUILD)/third_party/googletest

$(BUILD)/third_party/nlohmann/json.hpp:
	@dev/make/fetch.sh $(JSON_URL) $(JSON_SHA256) $@ nlohmann-json3-dev

$(GTEST_DIR)/unpacked:
	@dev/make/fetch.sh $(GTEST_URL) $(GTEST_SHA256) $(@D)/source.tar.gz libgtest-dev
	@tar -xzf $(@D)/source.tar.gz -C $(@D) --strip-components=1 && touch $@

$(GTEST_DIR)/gtest-all.o $(GTEST_DIR)/gtest_main.o: $(GTEST_DIR)/%.o: $(GTEST_DIR)/unpacked $(HOST_SETTING)
	$(call announce,c++)
	$(QUIET)$(CXX) $(HOST_FLAGS) -w -I$(@D)/googletest -I$(@D)/googletest/include -c $(@D)/googletest/src/$*.cc -o $@
