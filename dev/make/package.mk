# Putting the trainers somewhere else. They are self-contained: nothing is read from the checkout.

.PHONY: install uninstall dist
DOCUMENTS := $(wildcard README.md LICENSE docs)
DIST_NAME := llmcpp-$(VERSION)-$(shell uname -sm | tr 'A-Z ' 'a-z-')
DIST_STAGE := $(BUILD)/dist/$(DIST_NAME)

install: $(TRAINERS:%=$(BIN)/%)
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/share/doc/llmcpp"
	install $^ "$(DESTDIR)$(PREFIX)/bin"
	cp -R $(DOCUMENTS) "$(DESTDIR)$(PREFIX)/share/doc/llmcpp"

uninstall:
	rm -rf $(foreach path,bin/train_gpt2 bin/train_gpt2cu share/doc/llmcpp,"$(DESTDIR)$(PREFIX)/$(path)")

# An archive for other machines: any processor of this kind and the common GPUs, without MPI or NCCL.
dist:
	rm -rf $(DIST_STAGE)
	$(MAKE) install BUILD=$(BUILD)/dist DESTDIR= PREFIX=$(DIST_STAGE) PORTABLE=1 NO_USE_MPI=1 \
	    NO_MULTI_GPU=1 GPU_COMPUTE_CAPABILITY="$(or $(GPU_COMPUTE_CAPABILITY),$(COMMON_GPUS))"
	tar -czf $(BUILD)/$(DIST_NAME).tar.gz -C $(BUILD)/dist $(DIST_NAME)
	@echo "Wrote $(BUILD)/$(DIST_NAME).tar.gz"
