# `make bench-matcher`: the leak guard's speed on one core.

.PHONY: bench-matcher

$(BUILD)/tests/bench/matcher: %: %.o $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -o $@ $^ $(LIBS)

bench-matcher: $(BUILD)/tests/bench/matcher
	@$<

-include $(BUILD)/tests/bench/matcher.d
