# `make test-races`: changes of every kind under load, with the server under ThreadSanitizer.

.PHONY: test-races

test-races:
	@deploy/install-deps build demo test
	@$(MAKE) $(JOBS) BUILD=build/races SANITIZE=1 SANITIZERS=thread CFLAGS='-Og -g1' all
	@$(PYTHON) tests/run.py --tally build/races/tally --e2e build/races/coatcheck --suite races
