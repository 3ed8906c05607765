#include "tests/unit/support/leaks.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

size_t leaks_random(size_t bound)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % bound;
}

void leaks_append_random(struct buffer *out, const char *alphabet, size_t count)
{
    size_t size = alphabet ? strlen(alphabet) : 256;
    for (size_t i = 0; i < count; i++) {
        size_t pick = leaks_random(size);
        buffer_append_byte(out, (char)(alphabet ? (size_t)alphabet[pick] : pick));
    }
}

static void record(void *context, const struct finding *finding)
{
    struct leaks *leaks = context;
    if (finding->kind != FINDING_UNREADABLE_CONTAINER && finding->kind != FINDING_UNREADABLE_CODING)
        assert_string_equal(finding->name, "KEY");
    buffer_printf(&leaks->findings, "%s:%s ", finding_kind_name(finding->kind), finding->encoding);
}

struct leaks *leaks_new(struct slice value, enum matcher_scope scope)
{
    struct leaks *leaks = test_calloc(1, sizeof *leaks);
    leaks->secret = secret_new(value);
    assert_non_null(leaks->secret);
    leaks->value = secret_expose(leaks->secret);
    leaks->findings = BUFFER_UP_TO(1 << 20);

    leaks->placeholder = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_append(&leaks->placeholder, shape_prefix(leaks->secret));
    buffer_append_text(&leaks->placeholder, "coatcheck");
    do
        leaks_append_random(&leaks->placeholder, LEAKS_ALNUM, 1);
    while (buffer_length(&leaks->placeholder) < value.length);

    struct matcher_entry entry = {
        .name = "KEY", .value = leaks->secret, .placeholder = buffer_view(&leaks->placeholder)};
    leaks->matcher = matcher_new(&entry, 1, scope);
    assert_non_null(leaks->matcher);
    leaks->rules.sink = (struct finding_sink){record, leaks};
    *(scope == MATCHER_OWN ? &leaks->rules.own : &leaks->rules.shared) = leaks->matcher;
    return leaks;
}

struct leaks *leaks_new_token(const char *prefix, size_t count)
{
    LEAKS_TEXT(value);
    buffer_append_text(&value, prefix);
    leaks_append_random(&value, LEAKS_ALNUM, count);
    return leaks_new(buffer_view(&value), MATCHER_SHARED);
}

void leaks_free(struct leaks **leaks)
{
    matcher_free(&(*leaks)->matcher);
    secret_free(&(*leaks)->secret);
    buffer_release(&(*leaks)->placeholder);
    buffer_release(&(*leaks)->findings);
    test_free(*leaks);
    *leaks = NULL;
}

enum guard_status leaks_push(struct guard *guard, struct slice input, enum guard_edge edge,
                             struct buffer *output)
{
    enum guard_status status;
    do {
        size_t before = buffer_length(output);
        status = guard_step(guard, &input, edge, output);
        assert_in_range(buffer_length(output) - before, 0, GUARD_OUTPUT_MAX);
    } while (status == GUARD_BUSY);
    if (status == GUARD_HUNGRY || status == GUARD_DONE)
        assert_int_equal(input.length, 0);
    return status;
}

struct leaks_run leaks_run(struct guard_options options, struct slice body, size_t piece_max,
                           struct buffer *output)
{
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    assert_non_null(guard);
    buffer_clear(output);
    enum guard_status status = GUARD_HUNGRY;
    while (status == GUARD_HUNGRY) {
        struct slice piece = slice_take(body, 1 + leaks_random(piece_max));
        body = slice_drop(body, piece.length);
        bool ends = !body.length && leaks_random(2);
        if (options.whole)
            assert_int_equal(buffer_length(output), 0);
        status = leaks_push(guard, piece, ends ? GUARD_END : GUARD_FLOWING, output);
    }
    return (struct leaks_run){status, guard_commit(guard)};
}

void leaks_assert_equal(struct slice actual, struct slice expected)
{
    if (!slice_equal(actual, expected))
        fail_msg("got %zu bytes: %.*s\nwanted %zu: %.*s", actual.length,
                 SLICE_ARGS(slice_take(actual, 300)), expected.length,
                 SLICE_ARGS(slice_take(expected, 300)));
}
