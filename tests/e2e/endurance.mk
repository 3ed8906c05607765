# `make soak`: a million mixed requests, with flat memory and a record for each (SOAK_REQUESTS=N).
# `make bench-scaling`: what ten times the input costs, and what a nuisance costs its neighbour.

.PHONY: soak bench-scaling

soak:
	@deploy/install-deps build test soak
	@$(MAKE) $(JOBS) all $(BUILD)/tests/bench/load
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s tests/e2e/soak.py

bench-scaling:
	@deploy/install-deps build test
	@$(MAKE) $(JOBS) all
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s tests/e2e/scaling.py
