/* The index against a plain table, while earlier copies of it are kept and must not change. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "proxy/policy/snapshot/index.h"
#include "tests/unit/support/leaks.h"

enum {
    KEYS = 300,
    VALUES = 4, /* for each key */
    COPIES = 8,
    STEPS = 20000,
};

/* Keys come in pairs that differ only in case, and so have the same hash. */
static char keys[KEYS][16];
static int references[KEYS][VALUES];

struct model {
    struct index index;
    bool has[KEYS][VALUES];
};

static int order(const void *a, const void *b)
{
    return (a > b) - (a < b);
}

static void retain(const void *value)
{
    ++*(int *)value;
}

static void release(const void *value)
{
    assert_true(--*(int *)value >= 0);
}

static const struct index_type type = {.order = order, .retain = retain, .release = release};

static struct slice scope_of(size_t key)
{
    return key % 3 ? SLICE("") : SLICE("scope");
}

static void count_value(void *count, const void *value)
{
    (void)value;
    ++*(size_t *)count;
}

static void assert_agrees(const struct model *model)
{
    size_t wanted = 0;
    for (size_t key = 0; key < KEYS; key++) {
        const struct index_entry *entry =
            index_first(&model->index, scope_of(key), slice_of(keys[key]));
        for (size_t value = 0; value < VALUES; value++) {
            if (!model->has[key][value])
                continue;
            assert_true(entry && entry->value == &references[key][value]);
            entry = index_next(&model->index, entry);
            wanted++;
        }
        assert_null(entry);
        assert_null(index_first(&model->index, SLICE("other"), slice_of(keys[key])));
    }
    size_t count = 0;
    index_each(&model->index, count_value, &count);
    assert_int_equal(count, wanted);
}

static void copies_keep_what_they_had_and_nothing_is_left_behind(void **state)
{
    (void)state;
    static struct model models[COPIES];
    for (size_t i = 0; i < KEYS; i++)
        (void)snprintf(keys[i], sizeof keys[i], "%s%zu", i % 2 ? "KEY" : "key", i / 2);
    for (size_t i = 0; i < COPIES; i++)
        models[i].index.type = &type;

    for (size_t step = 0; step < STEPS; step++) {
        struct model *model = &models[leaks_random(COPIES)];
        size_t key = leaks_random(KEYS);
        size_t value = leaks_random(VALUES);
        const struct index_entry entry = {scope_of(key), slice_of(keys[key]),
                                          &references[key][value]};
        /* The indexes fill in the first half, and empty in the second. */
        bool adds = !model->has[key][value] && leaks_random(STEPS) > step;
        assert_true((adds ? index_add : index_remove)(&model->index, entry));
        model->has[key][value] = adds;
        if (leaks_random(100))
            continue;
        struct model *other = &models[leaks_random(COPIES)];
        assert_agrees(other);
        struct index copy = index_copy(&model->index);
        index_release(&other->index);
        other->index = copy;
        memmove(other->has, model->has, sizeof model->has);
    }
    for (size_t i = 0; i < COPIES; i++) {
        assert_agrees(&models[i]);
        index_release(&models[i].index);
    }
    static const int none[KEYS][VALUES];
    assert_memory_equal(references, none, sizeof none);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_keep_what_they_had_and_nothing_is_left_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
