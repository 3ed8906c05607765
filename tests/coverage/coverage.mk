# `make coverage` runs every test on a build that counts lines, and reports by folder.
# `make coverage-report` reports again, with whatever has run build/coverage/coatcheck since.

.PHONY: coverage coverage-report

COVERAGE := build/coverage
COUNTING := BUILD=$(COVERAGE) CFLAGS='-O1 --coverage -fprofile-update=atomic -DCOUNTS_LINES' \
	LDFLAGS='$(COVERAGE)/tests/coverage/quiet.o -Wl,--wrap=fprintf,--wrap=vfprintf'

# The counters' files are made first and opened to all, since some tests are not root.
coverage:
	@deploy/install-deps build demo package test coverage
	@$(MAKE) $(COUNTING) $(COVERAGE)/tests/coverage/quiet.o
	@$(MAKE) $(COUNTING) $(JOBS) test-programs
	@find $(COVERAGE) -name '*.gcda' -delete
	@$(COVERAGE)/coatcheck --version
	@find $(COVERAGE) -name '*.gcda' -exec chmod a+rw {} +
	@$(MAKE) $(COUNTING) test; status=$$?; $(MAKE) coverage-report && exit $$status

coverage-report:
	@gcovr --root . --filter '(ca|proxy|tokenizer)/' --html-details $(COVERAGE)/lines.html \
		--json-summary $(COVERAGE)/summary.json $(COVERAGE)/ca $(COVERAGE)/proxy $(COVERAGE)/tokenizer
	@$(PYTHON) tests/coverage/report.py $(COVERAGE)/summary.json
