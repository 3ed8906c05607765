# Builds setup.sh into the program, as the text that setup.h declares.

$(BUILD)/setup_script.c: proxy/sandbox/setup.sh
	@mkdir -p $(@D)
	$(Q){ echo '#include "proxy/sandbox/setup.h"'; echo 'const char setup_script[] ='; \
	od -An -v -tx1 $< | sed 's/ /\\x/g; s/.*/"&"/'; echo ';'; } > $@

$(BUILD)/setup_script.o: $(BUILD)/setup_script.c proxy/sandbox/setup.h $(BUILD)/flags.stamp
	$(call say,cc,$<)
	$(Q)$(COMPILE) $(WARNINGS) -c -o $@ $<
