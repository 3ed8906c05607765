# `make` writes build/coatcheck.

BUILD ?= build
CFLAGS ?= -O2 -g

PACKAGES := openssl libevent_core lmdb libcjson zlib libbrotlidec libzstd
TEST_PACKAGES := cmocka libbrotlienc

WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Wstrict-prototypes \
	-Wmissing-prototypes -Wimplicit-fallthrough -Werror
ALL_CFLAGS = -std=gnu17 -D_GNU_SOURCE -pthread -I. $(WARNINGS) $(LLHTTP_CFLAGS) \
	$(shell pkg-config --cflags $(PACKAGES)) $(CFLAGS)
LIBS = $(shell pkg-config --libs $(PACKAGES)) -pthread

LLHTTP_CFLAGS := -isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1
LLHTTP_OBJECTS := $(addprefix $(BUILD)/llhttp/,llhttp.o api.o http.o)

SOURCES := $(sort $(shell find ca tokenizer proxy -name '*.c' ! -name main.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(LLHTTP_OBJECTS)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/unit/support/*.c))

$(BUILD)/coatcheck: $(BUILD)/proxy/cli/main.o $(BUILD)/libcoatcheck.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/libcoatcheck.a: $(OBJECTS)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@$(CC) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/llhttp/%.o: /usr/share/llhttp/%.c
	@mkdir -p $(@D)
	@$(CC) $(LLHTTP_CFLAGS) $(CFLAGS) -w -c -o $@ $<

$(UNIT_TESTS): %: %.o $(UNIT_SUPPORT) $(BUILD)/libcoatcheck.a
	@$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) $(shell pkg-config --libs $(TEST_PACKAGES))

.PHONY: test-unit
test-unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
