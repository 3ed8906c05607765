/* tests/clients/test_graphql.py compares far more documents with what graphql-js makes of them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/action/graphql_document.h"
#include "tests/unit/support/inspection.h"

#define UNKNOWN "query:? mutation:? subscription:?"
#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(1 << 20)

static struct sample sample_of(const char *document)
{
    return (struct sample){"POST", "/", "Content-Type: application/graphql", .body = document};
}

static void expect(const char *document, const char *actions)
{
    sample_expect(sample_of(document), actions);
}

static void repeat(struct buffer *out, const char *text, size_t count)
{
    while (count--)
        buffer_append_text(out, text);
}

static void root_fields_are_found_wherever_they_hide(void **state)
{
    (void)state;
    expect("{a{x} viewer: b @skip(if:true)} subscription S @d {c}",
           "query:a query:b subscription:c");
    expect("{} {a{} ...{}}", "query:a");
    expect("mutation{...{... on M @d{a{...{x}}}}}", "mutation:a");
    expect("fragment A on M{a ...B} mutation{...A q{...C}} fragment B on M{b} fragment C on T{x}",
           "mutation:q mutation:a mutation:b");
    expect("{...A} mutation{...A} fragment A on T{a}", "query:a mutation:a");
    expect("{...A} fragment A on T{a ...B} fragment B on T{b ...A}", "query:a query:b");
    expect("{...A} fragment A on T{a} fragment A on T{b}", "query:a query:b");
    expect("query query($on:[on!]!=[{a:-1.5e+3}]@d){mutation{query} on:fragment}",
           "query:mutation query:fragment");
}

static void strings_and_comments_hide_nothing_and_show_nothing(void **state)
{
    (void)state;
    expect("\xef\xbb\xbf,\"about\" query{a(s:\"\\\"){x}#\") b} # }{x}", "query:a query:b");
    expect("{a(s:\"\"\" \\\"\"\"){x} \"\" \\ \"\"\") b(s:[\"\" \"\"\"\"\"\"])}", "query:a query:b");
    expect("{a # \"\r\nb(s:\"\\u{1F600}\\ud83d\\ude00\")}", "query:a query:b");
}

static void what_lexers_read_apart_is_unknown(void **state)
{
    (void)state;
    expect("{a #\rb\n}", UNKNOWN);
    expect("{a #\xe2\x80\xa8 b\n}", UNKNOWN);
    expect("{a(s:[\"\"\"x\"\"\"\"y\"])}", UNKNOWN);
    expect("{a(s:\"\"\"\\\\\"\"\") b #\"\"\")c}\n}", UNKNOWN);
}

static void bad_syntax_is_unknown(void **state)
{
    (void)state;
    static const char *const documents[] = {
        "{,a,:}",        "{a",
        "{a}}",          "{a}\"",
        "{a()}",         "{a(b:01)}",
        "{a(b:1x)}",     "{a(b:1.)}",
        "{a(b:\"\n\")}", "{a(b:\"\\x\")}",
        "{..A}",         "{a(b:\"\\ud800\")}",
        "{a:b:c}",       "query($a:T=$b){a}",
        "{...Missing}",  "{a}fragment on on T{a}",
        "{a\xc2\xa0}",   "{a}type T{a:Int}",
    };
    for (size_t i = 0; i < COUNT_OF(documents); i++)
        expect(documents[i], UNKNOWN);
}

static void nesting_is_bounded(void **state)
{
    (void)state;
    for (size_t depth = 250; depth <= GRAPHQL_STACK_MAX; depth += GRAPHQL_STACK_MAX - 250) {
        TEXT(text);
        repeat(&text, "{a", depth);
        repeat(&text, "}", depth);
        expect(buffer_string(&text), depth == 250 ? "query:a" : UNKNOWN);
    }
}

static void expect_fragments(const char *operation, unsigned count, const char *actions)
{
    TEXT(text);
    buffer_append_text(&text, operation);
    for (unsigned i = 0; i < count; i++)
        buffer_printf(&text, "fragment F%u on T{a ...F%u ...F%u}", i, (i + 1) % count,
                      (i + 2) % count);
    expect(buffer_string(&text), actions);
}

static void fragments_are_bounded_only_where_a_root_spreads_one(void **state)
{
    (void)state;
    expect_fragments("{...F0}", GRAPHQL_FRAGMENTS_MAX, "query:a");
    expect_fragments("{...F0}", GRAPHQL_FRAGMENTS_MAX + 1, UNKNOWN);
    expect_fragments("{b{...F0}}", 5000, "query:b");

    TEXT(text);
    buffer_append_text(&text, "mutation{...F} fragment F on T{");
    repeat(&text, "a ", GRAPHQL_OUTLINE_MAX);
    buffer_append_text(&text, "last}");
    expect(buffer_string(&text), UNKNOWN);
    buffer_clear(&text);
    buffer_printf(&text, "{a%0300d}", 0);
    expect(buffer_string(&text), "query:?");
}

static void a_long_string_takes_no_memory(void **state)
{
    (void)state;
    TEXT(text);
    repeat(&text, "QUJD", 1 << 14);
    struct sample_run run;
    sample_start(&run, sample_of(""));
    inspection_feed(&run.inspection, SLICE("mutation{a(content:\""));
    size_t used = run.budget.used;
    for (int i = 0; i < 64; i++)
        inspection_feed(&run.inspection, buffer_view(&text));
    assert_int_equal(run.budget.used, used);
    inspection_feed(&run.inspection, SLICE("\") b}"));
    inspection_finish(&run.inspection);
    assert_string_equal(sample_actions(&run), "mutation:a mutation:b");
    sample_release(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(root_fields_are_found_wherever_they_hide),
        cmocka_unit_test(strings_and_comments_hide_nothing_and_show_nothing),
        cmocka_unit_test(what_lexers_read_apart_is_unknown),
        cmocka_unit_test(bad_syntax_is_unknown),
        cmocka_unit_test(nesting_is_bounded),
        cmocka_unit_test(fragments_are_bounded_only_where_a_root_spreads_one),
        cmocka_unit_test(a_long_string_takes_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
