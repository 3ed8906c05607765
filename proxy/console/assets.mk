# Builds page/ into the program, as the table that api.h declares.

CONSOLE_ASSETS := $(sort $(wildcard proxy/console/page/*))

$(BUILD)/console_assets.stamp: FORCE
	@$(call stamp,$(CONSOLE_ASSETS))

$(BUILD)/console_assets.c: $(CONSOLE_ASSETS) $(BUILD)/console_assets.stamp proxy/console/assets.mk
	$(Q){ echo '#include "proxy/console/answer.h"'; \
	echo 'const struct console_asset console_assets[] = {'; \
	for file in $(CONSOLE_ASSETS); do \
		echo "{\"$$(basename $$file)\","; \
		od -An -v -tx1 $$file | sed 's/ /\\x/g; s/.*/"&"/'; echo '},'; \
	done; echo '{0}};'; } > $@

$(BUILD)/console_assets.o: $(BUILD)/console_assets.c proxy/console/answer.h $(BUILD)/flags.stamp
	$(call say,cc,$<)
	$(Q)$(COMPILE) $(WARNINGS) -c -o $@ $<
