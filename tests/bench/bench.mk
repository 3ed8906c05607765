# `make bench` runs every benchmark; docs/performance.md has the method.
#   bench-matcher   the leak guard's speed on one core
#   bench-log       queries on an audit log of 10 million records, 8 GB (ARGS='--records N')
#   bench-console   the console's page in Chromium, on such a log
#   bench-start     the start of `run` in a checkout of 100,000 files, 2 GB at most
#   bench-proxies   beside HAProxy, Squid and mitmproxy (ARGS='--quick --only request')

.PHONY: bench bench-console bench-log bench-matcher bench-proxies bench-start

# One after another, so that none disturbs the next.
bench:
	@$(MAKE) bench-matcher
	@$(MAKE) bench-log ARGS=
	@$(MAKE) bench-console ARGS=
	@$(MAKE) bench-start
	@$(MAKE) bench-proxies

$(addprefix $(BUILD)/tests/bench/,matcher populate churn log_filler): %: %.o $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/tests/bench/load: %: %.o $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -o $@ $^ $$(pkg-config --libs libcurl)

bench-matcher: $(BUILD)/tests/bench/matcher
	@cat $(SOURCES) docs/*.md tests/e2e/*.py | $<

bench-log: all $(BUILD)/tests/bench/log_filler
	@$(PYTHON) -B tests/bench/log.py $(BUILD) $(ARGS)

bench-console: all $(BUILD)/tests/bench/log_filler
	@deploy/install-deps build demo test clients
	@PYTHONPATH=tests/e2e:tests/clients $(PYTHON) -B tests/bench/console.py $(BUILD) $(ARGS)

bench-start: all
	@$(PYTHON) -B tests/bench/start.py $(BUILD)/coatcheck

# A system's OpenSSL settings can put a group first that costs six times as much as X25519.
bench-proxies:
	@deploy/install-deps build demo test bench
	@$(MAKE) $(JOBS) all $(BUILD)/tests/bench/load $(BUILD)/tests/bench/populate
	@OPENSSL_CONF=/dev/null COATCHECK_BINARY=$(BUILD)/coatcheck PYTHONPATH=tests/e2e \
		$(PYTHON) -B tests/bench/proxies $(ARGS)

-include $(wildcard $(BUILD)/tests/bench/*.d)
