/* What the leak guard's tests share: seeded secrets, a record of findings, and a driver. */
#pragma once

#include "tokenizer/scan/guard.h"

#define LEAKS_ALNUM "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define LEAKS_TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(64 << 20)

/* Below `bound`, from a fixed seed. */
size_t leaks_random(size_t bound);
/* A NULL alphabet stands for all bytes. */
void leaks_append_random(struct buffer *out, const char *alphabet, size_t count);

/* One registered secret, named KEY. */
struct leaks {
    struct secret *secret;
    struct slice value;
    struct buffer placeholder;
    struct matcher *matcher;
    struct buffer findings; /* "kind:encoding " for each */
    struct scan_rules rules;
};

struct leaks *leaks_new(struct slice value, enum matcher_scope scope);
/* `prefix` and then `count` random letters and digits. */
struct leaks *leaks_new_token(const char *prefix, size_t count);
void leaks_free(struct leaks **leaks);

/* Steps until the guard is no longer busy, and checks the bound on each step's output. */
enum guard_status leaks_push(struct guard *guard, struct slice input, enum guard_edge edge,
                             struct buffer *output);

struct leaks_run {
    enum guard_status status;
    bool decoded;
};

/* A whole body through a new guard, in pieces of random length up to `piece_max`. */
struct leaks_run leaks_run(struct guard_options options, struct slice body, size_t piece_max,
                           struct buffer *output);

void leaks_assert_equal(struct slice actual, struct slice expected);
