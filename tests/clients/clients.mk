# `make test-clients`: the tools that agents use, each doing real work through the proxy.

.PHONY: test-clients screenshots

test-clients:
	@deploy/install-deps build demo test clients
	@$(MAKE) $(JOBS) all
	@$(PYTHON) tests/run.py --tally $(BUILD)/clients-tally --e2e $(BUILD)/coatcheck --suite clients

screenshots:
	@deploy/install-deps build demo test clients
	@$(MAKE) $(JOBS) all
	@cd tests/clients && $(PYTHON) -m pytest -q screenshot.py
