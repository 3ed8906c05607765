# `make test-upgrade`: homes and backups that the last release wrote, opened by this program.
# The release is built once, from this repository's history.
RELEASE_COMMIT := e0fdca4662403e7763728d8294507302d5e3cc7b
RELEASE := build/release-$(RELEASE_COMMIT)

.PHONY: test-upgrade

test-upgrade:
	@deploy/install-deps build test upgrade
	@$(MAKE) $(JOBS) all $(RELEASE)/coatcheck
	@COATCHECK_RELEASE=$(abspath $(RELEASE)/coatcheck) \
		PYTEST_ADDOPTS="-o python_files=test_upgrade.py" $(PYTHON) tests/run.py \
		--tally $(BUILD)/upgrade-tally --e2e $(BUILD)/coatcheck

$(RELEASE)/coatcheck:
	@git cat-file -e '$(RELEASE_COMMIT)^{commit}' || { echo 'This needs the history back to' \
		'commit $(RELEASE_COMMIT): clone the repository, or run git fetch --unshallow' >&2; exit 1; }
	$(call say,build,$@)
	$(Q)rm -rf $(@D)/source && mkdir $(@D)/source
	$(Q)git archive $(RELEASE_COMMIT) | tar -x -C $(@D)/source
	$(Q)$(MAKE) -C $(@D)/source BUILD=build DEPS=$(abspath $(DEPS)) CFLAGS=-O0 SANITIZE= WERROR= \
		>/dev/null
	$(Q)mv $(@D)/source/build/coatcheck $@ && rm -rf $(@D)/source
