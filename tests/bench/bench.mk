# `make bench` runs every benchmark. `make bench-matcher`: the leak guard's speed on one core.

.PHONY: bench bench-matcher

bench: bench-matcher

$(BUILD)/tests/bench/matcher: %: %.o $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -o $@ $^ $(LIBS)

bench-matcher: $(BUILD)/tests/bench/matcher
	@cat $(SOURCES) docs/*.md tests/e2e/*.py | $<

-include $(BUILD)/tests/bench/matcher.d
