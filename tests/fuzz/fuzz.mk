# `make fuzz` builds the libFuzzer targets, under ASan and UBSan, and runs each. See docs/testing.md.
#   SECONDS=600   how long each runs, with a seed drawn at random
#   ONLY='http'   which of them

.PHONY: fuzz fuzzers

FUZZ_NAMES := $(or $(ONLY),$(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c)))
FUZZ_RUN := $(if $(SECONDS),--seconds $(SECONDS),--seconds 5 --seed 1)
FUZZERS := $(FUZZ_NAMES:%=$(BUILD)/tests/fuzz/fuzz_%)
FUZZ_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/fuzz/support/*.c))

fuzz:
	@deploy/install-deps build demo test fuzz
	@$(MAKE) $(JOBS) BUILD=build/fuzz CC=clang SANITIZE=1 \
		CFLAGS='-O1 -gline-tables-only -fsanitize=fuzzer-no-link' fuzzers
	@$(PYTHON) -B tests/fuzz/run.py $(FUZZ_RUN) build/fuzz $(FUZZ_NAMES)

fuzzers: $(FUZZERS)

# A target's function __wrap_NAME takes the place of NAME.
$(FUZZERS): %: %.o $(FUZZ_SUPPORT) $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBS) $$(pkg-config --libs $(TEST_PACKAGES)) \
		$$(nm $< | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')

-include $(wildcard $(BUILD)/tests/fuzz/*.d $(BUILD)/tests/fuzz/support/*.d)
