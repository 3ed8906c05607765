# `make lint`. One C file alone: `make build/lint/proxy/base/text.c.ok`.

.PHONY: lint lint-c lint-sources lint-python lint-shell lint-page format

C_FILES := $(sort $(shell find ca tokenizer proxy tests -name '*.[ch]'))
LINT_STAMPS := $(C_FILES:%=$(BUILD)/lint/%.ok)
SCRIPTS = $(shell grep -rlE '^.!/.*\b(ba)?sh$$' .ci deploy docs proxy tests)
RUFF = $(firstword $(wildcard $(DEPS)/ruff/bin/ruff) ruff)

# For each function. The default, three times this, would take a quarter of the time that CI has.
ANALYSIS := -Xclang -analyzer-config -Xclang max-nodes=75000

lint:
	@deploy/install-deps build demo test lint
	@$(MAKE) $(JOBS) --keep-going --output-sync lint-sources lint-python lint-shell lint-page lint-c

lint-c: $(LINT_STAMPS)

$(BUILD)/lint/%.c.ok: %.c .clang-format .clang-tidy $(BUILD)/flags.stamp
	$(call say,lint,$<)
	$(Q)clang-format --dry-run --Werror $<
	$(Q)$(COMPILE) $(WARNINGS) -Werror -fsyntax-only -MMD -MP -MT $@ -MF $(@:.ok=.d) $<
	$(Q)clang-tidy --quiet $< -- $(LANGUAGE) $(WARNINGS) -fno-caret-diagnostics $(ANALYSIS)
	@touch $@

# clang-tidy sees a header through the files that include it.
$(BUILD)/lint/%.h.ok: %.h .clang-format
	@mkdir -p $(@D)
	$(Q)clang-format --dry-run --Werror $<
	@touch $@

lint-sources:
	$(call say,lint,'calls and includes')
	$(Q)$(PYTHON) tests/lint/check_sources.py $(C_FILES)

lint-python:
	$(call say,lint,Python)
	$(Q)$(RUFF) check --quiet
	$(Q)$(RUFF) format --quiet --diff

lint-shell:
	$(call say,lint,shell)
	$(Q)shellcheck $(SCRIPTS)

lint-page:
	$(call say,lint,JavaScript)
	$(Q)tsc --noEmit --allowJs --checkJs --strict --noUnusedLocals --skipLibCheck --target es2022 \
		--typeRoots none $(filter %.js,$(CONSOLE_ASSETS))

format:
	$(Q)clang-format -i $(C_FILES)
	$(Q)$(RUFF) format --quiet

-include $(LINT_STAMPS:.ok=.d)
