# The program with a probe in its confined processes, for tests/e2e/test_privileges.py.

PROBED := $(BUILD)/tests/confined/coatcheck

test-programs: $(PROBED)

# The probe's function __wrap_NAME takes the place of NAME.
$(PROBED): $(BUILD)/tests/confined/probe.o $(MAIN) $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -fno-lto -o $@ $^ $(LIBS) $$(nm $< | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')

-include $(BUILD)/tests/confined/probe.d
