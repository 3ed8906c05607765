# `make test-agents`: real coding agents under `coatcheck run`, against scripted model servers.

.PHONY: test-agents

# make passes ONLY on in the environment.
test-agents:
	@deploy/install-deps build demo test agents
	@$(MAKE) $(JOBS) all
	@$(PYTHON) tests/run.py --tally $(BUILD)/agents-tally --e2e $(BUILD)/coatcheck --suite agents
