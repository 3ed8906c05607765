/* What --action and --tokens take, and which changes of them narrow. */
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/rate.h"
#include "tests/unit/support/policy.h"

static void a_glob_that_can_match_is_taken(void **state)
{
    (void)state;
    static const char *const globs[] = {
        "push:*",
        "push:agent/*",
        "push:agent/**",
        "push:release-1.*",
        "push:c++/größe",
        "push:refs/tags/v*",
        "push:refs/*",
        "push:refs/heads/refs/x",
        "delete:*/tmp",
        "query:*",
        "mutation:create*",
        "subscription:__x",
        "tool:delete_*",
        "tool:admin.*",
        "model:gpt-4.*",
        "model:llama3:8b",
        "model:org/name@2025",
        "fetch:*",
        "fetch:*.example.com",
        "fetch:192.0.2.*",
        "fetch:192.0.*",
        "fetch:2001:db8::1",
        "fetch:2001:db8:*",
    };
    for (size_t i = 0; i < COUNT_OF(globs); i++) {
        struct error error;
        if (!action_glob_check(globs[i], &error))
            fail_msg("%s: %s", globs[i], error.text);
    }
}

static void a_glob_that_would_never_match_is_refused_with_advice(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "KIND:GLOB"},
        {"main", "KIND:GLOB"},
        {":main", "KIND:GLOB"},
        {"*", "KIND:GLOB"},
        {"*:*", "KIND:GLOB"},
        {"tools:x", "KIND is push"},
        {"push", "'push:*'"},
        {"push:", "'push:*'"},
        {"PUSH:main", "'push:main'"},
        {"push:refs/heads/main", "'push:main'"},
        {"delete:heads/a*", "'delete:a*'"},
        {"push:origin/main", "'push:main'"},
        {"push:tags/v1", "'push:refs/tags/v1'"},
        {"model:models/gemini-*", "'model:gemini-*'"},
        {"push:HEAD", "refspec"},
        {"push:+main", "refspec"},
        {"push:a:b", "refspec"},
        {"push:agent/", "git takes no"},
        {"push:refs/heads/", "git takes no"},
        {"push:a..b", "git takes no"},
        {"push:main~1", "git takes no"},
        {"push:main,dev", "no list"},
        {"push:{a,b}", "no list"},
        {"tool:a|b", "no list"},
        {"tool: a", "no spaces"},
        {"tool:a ", "no spaces"},
        {"push:.*", "regular"},
        {"push:agent/.*", "regular"},
        {"tool:delete_.*", "regular"},
        {"tool:a.+", "regular"},
        {"tool:^a", "regular"},
        {"model:a\\d", "regular"},
        {"tool:a?", "only wildcard"},
        {"tool:[ab]", "only wildcard"},
        {"tool:?", "'tool:*'"},
        {"tool:\"a\"", "quotes"},
        {"push:!main", "negated"},
        {"tool:mcp__s__t", "server's name"},
        {"tool:a\n", "printable"},
        {"tool:\xff", "printable"},
        {"query:a.b", "root field"},
        {"fetch:https://a.test/x", "host alone"},
        {"fetch:a.test/x", "host alone"},
        {"fetch:a.test:8443", "no port"},
        {"fetch:A.test", "lower-case"},
        {"fetch:a.test.", "final dot"},
        {"fetch:.a.test", "*.example.com"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {"it was taken"};
        if (action_glob_check(cases[i][0], &error) ||
            !slice_contains(slice_of(error.text), slice_of(cases[i][1])))
            fail_msg("%s: %s", cases[i][0], error.text);
    }
}

static void a_glob_is_no_longer_than_a_name(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer glob = BUFFER_UP_TO(1024);
    buffer_printf(&glob, "tool:%0*d", ACTION_NAME_MAX, 0);
    assert_true(action_glob_check(buffer_string(&glob), ERROR_IGNORED));
    buffer_append_byte(&glob, '0');
    assert_false(action_glob_check(buffer_string(&glob), ERROR_IGNORED));
}

static void split(struct text_list *list, const char *words)
{
    for (struct slice rest = slice_of(words); rest.length;) {
        char word[ACTION_NAME_MAX];
        assert_true(slice_to_string(slice_cut(&rest, ' '), word, sizeof word));
        assert_true(text_list_add(list, word));
    }
}

static void a_limit_narrows_only_if_nothing_more_can_pass(void **state)
{
    (void)state;
    static const struct {
        const char *before, *after;
        bool narrows;
    } cases[] = {
        {"", "push:a", true},
        {"push:a", "push:a tool:b", true},
        {"push:a push:b", "push:b", true},
        {"push:a delete:a", "push:a", true},
        {"push:agent/*", "push:agent/a* push:agent/b", true},
        {"fetch:* tool:a", "fetch:a.test tool:a", true},
        {"push:a", "", false},
        {"push:a", "push:a push:b", false},
        {"push:a", "push:a delete:a", false},
        {"push:a tool:b", "tool:b", false},
        {"push:a*", "push:*a", false},
        {"push:a", "push:A", false},
        {"push:**", "push:*", false},
        {"", "fetch:a.test", false},
        {"fetch:a.test", "", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(text_list_clear) struct text_list before = {0};
        SCOPED(text_list_clear) struct text_list after = {0};
        split(&before, cases[i].before);
        split(&after, cases[i].after);
        if (action_limit_narrows(&before, &after) != cases[i].narrows)
            fail_msg("from '%s' to '%s'", cases[i].before, cases[i].after);
    }
}

static void a_budget_is_read_as_people_write_it(void **state)
{
    (void)state;
    static const char *const same[] = {"2500000/1d", "2,500,000/d", "2_500_000/24h",
                                       "2500k/1d",   "2.5M/1d",     "0.0025b/d"};
    struct rate budget;
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        assert_true(token_budget_parse(same[i], &budget, ERROR_IGNORED));
        assert_int_equal(budget.count, 2500000);
        assert_int_equal(budget.window_ms, 24 * 60 * 60 * 1000);
    }
    assert_true(token_budget_parse("1000B/1h", &budget, ERROR_IGNORED));
    static const char *const bad[] = {
        "",
        "2M",
        "2M/",
        "/1d",
        "M/1d",
        "0/1d",
        "0k/1d",
        "-1/1d",
        "1,5M/1d",
        "1,50/1d",
        "1,000,/1d",
        "1,,000/1d",
        "1.5/1d",
        "1.0005k/1d",
        "1.x5k/1d",
        "2e6/1d",
        "2 M/1d",
        "2M/soon",
        "2M/0s",
        "1000.1B/1d",
        "1000000000001/1d",
        "1,000,000,000,000,000,000,000/1d",
        "18446744073709552k/1d",
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        if (token_budget_parse(bad[i], &budget, ERROR_IGNORED))
            fail_msg("%s was taken", bad[i]);
    }
    assert_true(token_budget_narrows(NULL, "2M/1d"));
    assert_true(token_budget_narrows("3M/1d", "2,000,000/2d"));
    assert_false(token_budget_narrows("3M/1d", "2M/1h"));
    assert_false(token_budget_narrows("3M/1d", "4M/1d"));
    assert_false(token_budget_narrows("3M/1d", NULL));
}

/* Released stores have the minted ones under the label that is now also the budget's key. */
static void a_stored_secret_keeps_its_budget_and_its_minted_tokens_apart(void **state)
{
    (void)state;
    const struct slice stored =
        SLICE("{\"uid\":\"0123456789abcdef0123456789abcdef\",\"name\":\"KEY\",\"env\":\"KEY\","
              "\"placeholder\":\"made-up-placeholder\",\"tokens\":\"2M/1d\"}\ntokens bWludGVk");
    SCOPED(secret_record_release) struct secret_record secret = {0};
    assert_true(
        record_decode(&secret_record_type, SLICE("KEY"), stored, &secret.record, ERROR_IGNORED));
    assert_string_equal(secret.token_budget, "2M/1d");
    assert_true(secret_equal_bytes(secret.minted.tokens.items[0], SLICE("minted")));
    SCOPED(buffer_release) struct buffer again = BUFFER_UP_TO(1024);
    assert_true(record_encode(&secret_record_type, &secret.record, &again, ERROR_IGNORED));
    assert_string_equal(buffer_string(&again), stored.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_glob_that_can_match_is_taken),
        cmocka_unit_test(a_glob_that_would_never_match_is_refused_with_advice),
        cmocka_unit_test(a_glob_is_no_longer_than_a_name),
        cmocka_unit_test(a_limit_narrows_only_if_nothing_more_can_pass),
        cmocka_unit_test(a_budget_is_read_as_people_write_it),
        cmocka_unit_test(a_stored_secret_keeps_its_budget_and_its_minted_tokens_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
