# Builds builtin/*.json into the program, as the table that preset.h declares.

PRESETS := $(sort $(wildcard proxy/preset/builtin/*.json))

$(BUILD)/presets.stamp: FORCE
	@$(call stamp,$(PRESETS))

$(BUILD)/presets.c: $(PRESETS) $(BUILD)/presets.stamp proxy/preset/builtin.mk
	$(Q){ echo '#include "proxy/preset/preset.h"'; \
	echo 'const struct builtin_preset builtin_presets[] = {'; \
	for file in $(PRESETS); do \
		echo "{\"$$(basename $$file .json)\","; \
		od -An -v -tx1 $$file | sed 's/ /\\x/g; s/.*/"&"/'; echo '},'; \
	done; echo '{0}};'; } > $@

$(BUILD)/presets.o: $(BUILD)/presets.c proxy/preset/preset.h $(BUILD)/flags.stamp
	$(call say,cc,$<)
	$(Q)$(COMPILE) $(WARNINGS) -c -o $@ $<
