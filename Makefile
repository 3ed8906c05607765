# make           builds build/coatcheck
# make run       installs what is missing, builds, and serves (ARGS='--listen ...')
# make demo      shows a swap, a refused leak, a masked echo and the log, with no key or network
# make test      installs what is missing, and runs every test (SANITIZE=1: under ASan and UBSan)
# make test-clients   installs git, npm, pip and other clients, and puts each to work
# make test-agents    installs four coding agents, and runs each under `run` (ONLY='claude codex')
# make test-upgrade   builds the released version, and opens its home and backup with this one
# make test-races     changes the policy under load, under ThreadSanitizer
# make test-kills     kills each process 100 times under load, and checks the log (KILLS=N)
# make fuzz      runs each fuzzer briefly (SECONDS=600: for long)
# make lint      checks layout, static analysis, banned calls and the rules of the layers
# make coverage  runs every test, and reports the lines covered by folder
# make soak      sends a million mixed requests, and watches memory and the log
# make bench     measures speed
# make aws-endpoints  renews the table of the hosts of AWS (BOTOCORE=FOLDER)
# make deb       builds a Debian package, with a systemd service, in build/
# make install   honours PREFIX and DESTDIR
#
# V=1 shows whole commands. WERROR=1 makes warnings errors.

PREFIX ?= /usr/local
BUILD ?= $(if $(SANITIZE),build/sanitize,build)
# Inlining across files saves about a tenth of a request's cost. LTO= links faster.
LTO ?= $(call supported,-flto=auto -ffat-lto-objects)
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g $(LTO))

# deploy/install-deps unpacks here what is better not installed.
DEPS := build/deps
PYTHON := /usr/bin/python3

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.PHONY: all run demo test test-programs test-unit install uninstall deb clean FORCE

Q := $(if $(V),,@)
say = @printf '%-7s %s\n' $(1) $(2); mkdir -p $(@D)
# A second make sees the packages that the first has just installed.
JOBS = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# Libraries

PACKAGES := openssl libevent_core libnghttp2 lmdb libcjson zlib libbrotlidec libzstd libseccomp \
	libsodium libpcre2-8 liblzma liblz4 snappy
TEST_PACKAGES := cmocka libbrotlienc

PACKAGE_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
# libbz2 has no file for pkg-config.
LIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lbz2 -pthread

# Flags

supported = $(shell $(CC) -Werror $(1) -fsyntax-only -x c /dev/null 2>/dev/null && echo $(1))

WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes -Wimplicit-fallthrough

ifdef SANITIZE
# The hardening flags would hide from the sanitizers what they look for.
SANITIZERS ?= address,undefined
PROTECTION := -fsanitize=$(SANITIZERS) -fno-sanitize-recover=all -fno-omit-frame-pointer
else
PROTECTION := -fstack-protector-strong -fstack-clash-protection \
	-fno-delete-null-pointer-checks -fno-strict-overflow -fno-strict-aliasing \
	$(if $(filter-out -O0,$(filter -O%,$(CFLAGS))),-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3) \
	$(call supported,-ftrivial-auto-var-init=zero) \
	$(or $(call supported,-fcf-protection),$(call supported,-mbranch-protection=standard))
endif

LANGUAGE := -std=gnu17 -D_GNU_SOURCE -pthread -I. $(PACKAGE_CFLAGS) $(CPPFLAGS)
COMPILE := $(CC) $(LANGUAGE) -fPIE $(PROTECTION) $(CFLAGS)
LINK := $(CC) $(PROTECTION) $(CFLAGS) -pie \
	-Wl,-z,relro,-z,now,-z,noexecstack,--as-needed $(LDFLAGS)

# Building

SOURCES := $(sort $(shell find ca tokenizer proxy -name '*.c' ! -name main.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(BUILD)/presets.o $(BUILD)/setup_script.o \
	$(BUILD)/console_assets.o $(BUILD)/aws_endpoints.o
MAIN := $(BUILD)/proxy/cli/main.o
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(shell find tests/unit -name "test_*.c" | sort))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/support/*.c))

all: $(BUILD)/coatcheck

$(BUILD)/coatcheck: $(MAIN) $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -o $@ $^ $(LIBS)

$(UNIT_TESTS): %: %.o $(UNIT_SUPPORT) $(BUILD)/libcoatcheck.a
	$(call say,link,$@)
	$(Q)$(LINK) -fno-lto -o $@ $^ $(LIBS) $$(pkg-config --libs $(TEST_PACKAGES))

$(BUILD)/libcoatcheck.a: $(OBJECTS) $(BUILD)/objects.stamp
	$(Q)rm -f $@ && $(AR) qcs $@ $(OBJECTS)

$(BUILD)/%.o: %.c $(BUILD)/flags.stamp
	$(call say,cc,$<)
	$(Q)$(COMPILE) $(WARNINGS) $(if $(WERROR),-Werror) -MMD -MP -c -o $@ $<

# A stamp is rewritten only when its text changes, so new flags or a removed file cause a rebuild.
stamp = mkdir -p $(@D); echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@

$(BUILD)/flags.stamp: FORCE
	@pkg-config --exists $(PACKAGES) 2>/dev/null || \
		{ echo 'A library is missing: run deploy/install-deps' >&2; exit 1; }
	@$(call stamp,$(COMPILE) $(WARNINGS) $(LINK))

$(BUILD)/objects.stamp: FORCE
	@$(call stamp,$(OBJECTS))

-include $(patsubst %.o,%.d,$(OBJECTS) $(MAIN) $(UNIT_SUPPORT)) $(UNIT_TESTS:=.d)

# Using

run:
	@deploy/install-deps build
	@$(MAKE) $(JOBS) all
	@exec $(BUILD)/coatcheck serve $(ARGS)

demo:
	@deploy/install-deps build demo
	@$(MAKE) $(JOBS) all
	@docs/demo/run $(BUILD)/coatcheck

MANUAL := share/man/man1/coatcheck.1
BASH_COMPLETION := share/bash-completion/completions/coatcheck
ZSH_COMPLETION := share/zsh/site-functions/_coatcheck
install_output = text=$$($(BUILD)/coatcheck $(1)) && \
	printf '%s\n' "$$text" | install -D -m 644 /dev/stdin "$(DESTDIR)$(PREFIX)/$(2)"

install: all
	install -D -m 755 $(BUILD)/coatcheck "$(DESTDIR)$(PREFIX)/bin/coatcheck"
	$(call install_output,manual,$(MANUAL))
	$(call install_output,completion bash,$(BASH_COMPLETION))
	$(call install_output,completion zsh,$(ZSH_COMPLETION))

uninstall:
	rm -f $(patsubst %,"$(DESTDIR)$(PREFIX)/%",bin/coatcheck $(MANUAL) $(BASH_COMPLETION) \
		$(ZSH_COMPLETION))

deb:
	@deploy/install-deps build package
	@$(MAKE) $(JOBS) all
	@deploy/debian/build $(BUILD)/coatcheck $(BUILD)

clean:
	rm -rf $(filter-out $(DEPS),$(wildcard $(BUILD)/*))

# Testing

test-programs: all $(UNIT_TESTS)

test:
	@deploy/install-deps build demo package test
	@$(MAKE) $(JOBS) test-programs
	@$(PYTHON) tests/run.py --tally $(BUILD)/tally --e2e $(BUILD)/coatcheck $(UNIT_TESTS)

test-unit: $(UNIT_TESTS)
	@$(PYTHON) tests/run.py $(UNIT_TESTS)

include proxy/console/assets.mk
include proxy/policy/model/kind_aws_endpoints.mk
include proxy/preset/builtin.mk
include proxy/sandbox/setup.mk
include tests/agents/agents.mk
include tests/bench/bench.mk
include tests/clients/clients.mk
include tests/confined/confined.mk
include tests/coverage/coverage.mk
include tests/e2e/corpus.mk
include tests/fuzz/fuzz.mk
include tests/e2e/endurance.mk
include tests/e2e/upgrade.mk
include tests/lint/lint.mk
include tests/races/races.mk
