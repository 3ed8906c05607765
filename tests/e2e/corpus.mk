# `make test-corpus`: over 1 GB of ordinary material through the proxy, with no false alarm.
# CORPUS_FOLDERS='/a /b' names the folders to draw from, and CORPUS_MB how much to send.

.PHONY: test-corpus

test-corpus:
	@deploy/install-deps build test
	@$(MAKE) $(JOBS) all
	@COATCHECK_BINARY=$(BUILD)/coatcheck $(PYTHON) -m pytest -q -s tests/e2e/corpus.py
