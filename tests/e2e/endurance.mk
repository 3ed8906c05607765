# `make soak`: a million mixed requests, with flat memory and a record for each (SOAK_REQUESTS=N).
# `make bench-scaling`: what ten times the input costs, what a nuisance costs its neighbour, and what
# a change costs as the policy grows (ARGS='-k change').
# `make bench-issuing`: what 1,000 agents that come and go through the API cost another agent.
# `make test-kills`: each process is killed 100 times under load, and no record is lost (KILLS=N).

.PHONY: soak bench-scaling bench-issuing test-kills

soak:
	@deploy/install-deps build test soak
	@$(MAKE) $(JOBS) all $(BUILD)/tests/bench/load
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s tests/e2e/soak.py

bench-scaling:
	@deploy/install-deps build test
	@$(MAKE) $(JOBS) all $(BUILD)/tests/bench/populate $(BUILD)/tests/bench/churn
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s $(ARGS) \
		tests/e2e/scaling.py tests/e2e/policy_scaling.py

bench-issuing:
	@deploy/install-deps build demo test soak
	@$(MAKE) $(JOBS) all $(BUILD)/tests/bench/load
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s tests/e2e/issuing.py

test-kills:
	@deploy/install-deps build test
	@$(MAKE) $(JOBS) all
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s --show-capture=no tests/e2e/kills.py
