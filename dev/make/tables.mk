# libllmc_tables.so, which the programs load to read Parquet and CSV. Without Apache Arrow they are built all
# the same. No flag of the build changes it, so builds may share its folder.

TABLES_DIR ?= $(DEPS_DIR)/tables
TABLES_SOURCE := llmc/text/arrow_tables.h
TABLES_FLAGS := -std=c++20 -I. -isystem $(TABLES_DIR)/include $(WARNINGS)
# Ends a recipe's line if Arrow is missing.
NEEDS_ARROW := [ -f $(TABLES_DIR)/version ] || exit 0;

# A failure is remembered too, so that only the first build and `make deps` wait for the network.
$(TABLES_DIR)/looked_for: dev/make/arrow.sh $(if $(filter deps,$(MAKECMDGOALS)),FORCE)
	@CXX=$(call quote,$(CXX)) $< $(TABLES_DIR) $(DEPS_DIR)/archives && touch $@

$(TABLES_DIR)/built: $(TABLES_DIR)/looked_for $(wildcard llmc/text/arrow_*.h) llmc/text/table_library.h \
    llmc/core/json_escapes.h dev/make/tables.mk
	@$(NEEDS_ARROW) printf '  %-5s %s\n' c++ '$(TABLES_DIR)/lib/libllmc_tables.so, which reads Parquet and CSV'
	$(QUIET)$(NEEDS_ARROW) echo '$(HASH)include "$(TABLES_SOURCE)"' | $(CXX) $(TABLES_FLAGS) -O1 -shared -fPIC \
	    -fvisibility=hidden -x c++ - -x none $(TABLES_DIR)/lib/arrow/$(ARROW_FILES) -Wl,-rpath,'$(ORIGIN)/arrow' \
	    -o $(TABLES_DIR)/lib/libllmc_tables.so
	@touch $@

.PHONY: tables
TABLES := $(BUILD)/settings/tables_bundled
WANTS_TABLES := $(if $(filter 1,$(NO_TABLES)),,yes)
$(TABLES): $(call setting,tables,$(WANTS_TABLES) $(TABLES_DIR)) $(if $(WANTS_TABLES),$(TABLES_DIR)/built)
	@mkdir -p $(BUNDLE) && rm -rf $(BUNDLE)/libllmc_tables.so $(BUNDLE)/arrow
	@$(if $(WANTS_TABLES),$(NEEDS_ARROW) cp -R $(TABLES_DIR)/lib/. $(BUNDLE))
	@touch $@

tables deps: $(TABLES)
$(addprefix $(BIN)/,train_gpt2 train_gpt2cu train_gpt2fp32cu): | $(TABLES)
