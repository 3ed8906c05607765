/* A matcher over a base, against one that is built from the same entries at once. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/support/disguise.h"

enum {
    OLD = 12,
    ALL = 16,
};

static void note_finding(void *context, const struct finding *finding)
{
    buffer_printf(context, "%s:%u:%s ", finding->name, finding->kind, finding->encoding);
}

static void observe(struct buffer *seen, const struct matcher *matcher, struct slice text)
{
    const struct scan_rules rules = {.shared = matcher, .sink = {note_finding, seen}};
    LEAKS_TEXT(masked);
    buffer_append(&masked, text);
    buffer_append_number(seen, scan_mask(&rules, buffer_bytes(&masked), text.length));
    buffer_append(seen, buffer_view(&masked));
    buffer_append_number(seen, scan_host(&rules, text));
}

static void compare_once(enum matcher_scope scope)
{
    static const char *const ALPHABETS[] = {LEAKS_ALNUM, LEAKS_ALNUM "+/!", LEAKS_ALNUM " "};
    char names[ALL][4];
    struct leaks *secrets[ALL];
    struct matcher_entry entries[ALL];
    struct matcher_entry surviving[ALL];
    const void *removed[OLD];
    size_t surviving_count = 0;
    size_t removed_count = 0;
    for (size_t i = ALL; i-- > 0;) {
        LEAKS_TEXT(value);
        leaks_append_random(&value, ALPHABETS[leaks_random(8) ? 0 : 1 + leaks_random(2)],
                            8 + leaks_random(40));
        secrets[i] = leaks_new(buffer_view(&value), scope);
        (void)snprintf(names[i], sizeof names[i], "%c", (char)('A' + i));
        /* A record that is edited is removed and added under one owner. */
        entries[i] =
            (struct matcher_entry){names[i], secrets[i]->secret,
                                   buffer_view(&secrets[i]->placeholder), .owner = names[i % OLD]};
        if (i < OLD && leaks_random(3) == 0)
            removed[removed_count++] = entries[i].owner;
        else
            surviving[surviving_count++] = entries[i];
    }
    SCOPED(matcher_free) struct matcher *base = matcher_new(entries, OLD, scope);
    SCOPED(matcher_free)
    struct matcher *over = matcher_new_over((struct matcher_base){base, removed, removed_count},
                                            entries + OLD, ALL - OLD, scope);
    SCOPED(matcher_free) struct matcher *whole = matcher_new(surviving, surviving_count, scope);
    assert_non_null(over);

    for (size_t i = 0; i < ALL; i++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(actual);
        LEAKS_TEXT(expected);
        disguise_append(&text, leaks_random(4) ? secrets[i]->value : entries[i].placeholder);
        observe(&actual, over, buffer_view(&text));
        observe(&expected, whole, buffer_view(&text));
        leaks_assert_equal(buffer_view(&actual), buffer_view(&expected));
    }
    for (size_t i = 0; i < ALL; i++)
        leaks_free(&secrets[i]);
}

static void a_matcher_over_a_base_finds_what_a_new_one_does(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 150; round++)
        compare_once((enum matcher_scope)(round % 3));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_matcher_over_a_base_finds_what_a_new_one_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
