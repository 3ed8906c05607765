#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/support/inspection.h"

#define HUB "/repos/o/r"
#define TEA "/api/v1/repos/o/r"
#define LAB "/api/v4/projects/g%2Fp"
#define FILE_AT_HUB HUB "/contents/src/a.c"
#define FILE_AT_LAB LAB "/repository/files/src%2Fa.c"
#define FORM "Content-Type: application/x-www-form-urlencoded"
#define PARTS "Content-Type: multipart/form-data; boundary=--b"
#define PART(name, value) \
    "----b\r\nContent-Disposition: form-data; name=" name "\r\n\r\n" value "\r\n"
#define END "----b--\r\n"
#define UNREADABLE "push:? delete:?"
#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(1 << 20)

/* In a body, ' stands for ". */
struct row {
    const char *method, *url, *body, *actions;
};

static void expect_rows(const char *headers, const struct row *row)
{
    for (; row->method; row++) {
        TEXT(body);
        buffer_append(&body, slice_of(row->body));
        buffer_replace(&body, SLICE("'"), SLICE("\""));
        sample_expect((struct sample){row->method, row->url, headers,
                                      .body = row->body ? buffer_string(&body) : NULL,
                                      .bound = FAMILY_REFS},
                      row->actions);
    }
}

#define EXPECT(headers, ...) expect_rows(headers, (const struct row[]){__VA_ARGS__, {0}})

static void githubs_routes(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"POST", HUB "/git/refs", "{'ref':'refs/heads/a/x','sha':'1'}", "push:a/x"},
        {"POST", "/api/v3" HUB "/git/refs", "{'ref':'refs/tags/v1'}", "push:refs/tags/v1"},
        {"PATCH", "/repositories/7/git/refs/heads/A/x", "{'force':true}", "push:A/x"},
        {"POST", "/gateway" HUB "/git/refs/heads/main", "{}", "push:main"},
        {"DELETE", HUB "/git/refs/tags/v1", NULL, "delete:refs/tags/v1"},
        {"PUT", FILE_AT_HUB, "{'content':'','branch':'a'}", "push:a"},
        {"DELETE", FILE_AT_HUB, "{'branch':'a'}", "push:a"},
        {"POST", HUB "/merges", "{'base':'main','head':'a'}", "push:main"},
        {"POST", HUB "/merge-upstream", "{'branch':'main'}", "push:main"},
        {"POST", HUB "/branches/a/x/rename", "{'new_name':'b'}", "delete:a/x push:b"},
        {"PUT", HUB "/pulls/1/merge", NULL, "push:?"},
        {"PUT", HUB "/pulls/1/merge-async", NULL, "push:?"},
        {"PUT", HUB "/pulls/1/update-branch", NULL, "push:?"},
        {"POST", HUB "/releases", "{'tag_name':'v1'}", "push:refs/tags/v1"},
        {"PATCH", HUB "/releases/1", "{'tag_name':'v2'}", "push:refs/tags/v2"},
        {"PATCH", HUB, "{'default_branch':'a'}", "push:?"},
        {"DELETE", "/api/v3" HUB, NULL, "delete:?"},
        {"PUT", HUB "/import", "{}", "push:?"},
        {"POST", HUB "/code-scanning/alerts/1/autofix/commits", "{'target_ref':'refs/heads/a'}",
         "push:a"},
        {"POST", HUB "/deployments", "{'ref':'a'}", "push:a"},
        {0},
    };
    expect_rows(SAMPLE_JSON, rows);
}

static void gitlabs_routes(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"POST", LAB "/repository/branches?branch=a%2Fx&ref=main", NULL, "push:a/x"},
        {"DELETE", LAB "/repository/branches/a%2Fx", NULL, "delete:a/x"},
        {"DELETE", LAB "/repository/merged_branches", NULL, "delete:?"},
        {"POST", LAB "/repository/commits", "{'branch':'a','start_branch':'main'}", "push:a"},
        {"POST", LAB "/repository/commits/1/cherry_pick", "{'branch':'a'}", "push:a"},
        {"POST", LAB "/repository/commits/1/revert", "{'branch':'a'}", "push:a"},
        {"PUT", "/gitlab" FILE_AT_LAB, "{'branch':'a'}", "push:a"},
        {"PUT", LAB "/repository/submodules/s", "{'branch':'a'}", "push:a"},
        {"POST", LAB "/repository/changelog", "{}", "push:?"},
        {"POST", LAB "/repository/tags?tag_name=v1", NULL, "push:refs/tags/v1"},
        {"DELETE", LAB "/repository/tags/v1.0", NULL, "delete:refs/tags/v1.0"},
        {"POST", LAB "/releases", "{'tag_name':'v1'}", "push:refs/tags/v1"},
        {"PUT", LAB "/merge_requests/1/merge", NULL, "push:?"},
        {"PUT", LAB "/merge_requests/1/rebase", NULL, "push:?"},
        {"POST", LAB "/merge_requests/1/notes",
         "{'body':'/merge','merge_request_diff_head_sha':'1'}", "push:?"},
        {"POST", LAB "/merge_trains/merge_requests/1", NULL, "push:?"},
        {"POST", LAB "/mirror/pull", NULL, "push:?"},
        {"PUT", LAB "?default_branch=a", NULL, "push:?"},
        {"PUT", LAB, "{'import_url':'x'}", "push:?"},
        {"PUT", LAB, "{'mirror':true}", "push:?"},
        {"DELETE", LAB, NULL, "delete:?"},
        {"PUT", "/api/v4/suggestions/1/apply", NULL, "push:?"},
        {"PUT", "/api/v4/suggestions/batch_apply", "{}", "push:?"},
        {0},
    };
    expect_rows(SAMPLE_JSON, rows);
}

static void giteas_routes(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"POST", TEA "/contents/a", "{'branch':'a','new_branch':''}", "push:a"},
        {"PUT", TEA "/contents/a", "{'branch':'a','new_branch':'b'}", "push:a push:b"},
        {"POST", TEA "/contents", "{'new_branch':'b'}", "push:b push:?"},
        {"POST", TEA "/diffpatch", "{'branch':'a','new_branch':'b'}", "push:a push:b"},
        {"POST", TEA "/branches", "{'new_branch_name':'a'}", "push:a"},
        {"PUT", TEA "/branches/a/x", "{}", "push:a/x"},
        {"PATCH", TEA "/branches/a", "{'name':'b'}", "delete:a push:b"},
        {"DELETE", TEA "/branches/a/x", NULL, "delete:a/x"},
        {"POST", TEA "/tags", "{'tag_name':'v1'}", "push:refs/tags/v1"},
        {"DELETE", TEA "/tags/v1", NULL, "delete:refs/tags/v1"},
        {"POST", TEA "/pulls/1/merge", "{}", "push:?"},
        {"POST", TEA "/pulls/1/update", NULL, "push:?"},
        {"POST", TEA "/mirror-sync", NULL, "push:?"},
        {"POST", TEA "/sync_fork", NULL, "push:?"},
        {"POST", TEA "/sync_fork/a", NULL, "push:?"},
        {0},
    };
    expect_rows(SAMPLE_JSON, rows);
    EXPECT(FORM, {"PUT", TEA "/contents/a", "{'branch':'a'}", UNREADABLE});
    EXPECT(SAMPLE_JSON "; x=form-urlencoded",
           {"PUT", TEA "/contents/a", "{'branch':'a'}", UNREADABLE});
}

static void other_work_changes_no_ref(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"GET", HUB "/git/refs/heads/main?query", NULL, ""},
        {"POST", HUB "/pulls", "{'base':'main','head':'a'}", ""},
        {"POST", HUB "/issues/1/comments", "{'body':'merge'}", ""},
        {"POST", HUB "/git/commits", "{}", ""},
        {"PATCH", HUB, "{'description':'x'}", ""},
        {"PATCH", HUB "/releases/1", "{'body':'x'}", ""},
        {"POST", HUB "/releases/generate-notes", "{'tag_name':'v1'}", ""},
        {"DELETE", HUB "/branches/main/protection", NULL, ""},
        {"DELETE", "/orgs/o/teams/t" HUB, NULL, ""},
        {"DELETE", LAB "/registry/repositories/5", NULL, ""},
        {"POST", LAB "/merge_requests", "{'target_branch':'main'}", ""},
        {"POST", LAB "/merge_requests/1/notes", "{'body':'x'}", ""},
        {"PUT", LAB, "{'mirror':false,'default_branch':null}", ""},
        {"PUT", HUB "/contents/repos/a/b/pulls/1/merge", "{'branch':'a'}", "push:a"},
        {"POST", LAB "/repository/files/x%2Freleases", "{'branch':'a'}", "push:a"},
        {0},
    };
    expect_rows(SAMPLE_JSON, rows);
}

static void every_reading_of_the_path_counts(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"PATCH", HUB "/git/refs/heads%2Fmain", "{}", "push:main"},
        {"PATCH", HUB "/git%2frefs/heads/m%61in/", "{}", "push:main"},
        {"PATCH", HUB "/git/refs/heads/m%2561in", "{}", "push:m%61in push:main"},
        {"PATCH", HUB "/git/refs/heads/main;x", "{}", "push:main;x push:main"},
        {"PATCH", HUB "/git/refs/refs/heads/main", "{}", "push:?"},
        {"PATCH", HUB "/git/refs/main", "{}", "push:?"},
        {"PUT", "/REPOS/o/r/Pulls/1/merge.json", NULL, "push:?"},
        {"PUT", HUB "/pulls/1/merge%20", NULL, "push:?"},
        {"DELETE", LAB "/repository/branches/main.json", NULL, "delete:main.json delete:main"},
        {"POST", LAB "/repository/commits/a%23b/revert", "{'branch':'main'}", "push:main"},
        {"PATCH", HUB "/git/refs/heads/a/%2e%2e/main", "{}", UNREADABLE},
        {"POST", "/any//thing", NULL, UNREADABLE},
        {"GET", "/any//thing?query", NULL, ""},
        {0},
    };
    expect_rows(SAMPLE_JSON, rows);
    EXPECT("X-Original-URL: " HUB "/merges", {"POST", "/", NULL, UNREADABLE});
    sample_expect((struct sample){.url = "/any//thing"}, "");
    sample_expect((struct sample){.url = HUB "//merges"}, UNREADABLE);
}

static void every_method_counts(void **state)
{
    (void)state;
    EXPECT("X-HTTP-Method-Override: DELETE",
           {"POST", HUB "/git/refs/heads/a", NULL, "push:a delete:a"},
           {"GET", HUB "/git/refs/heads/a", NULL, "delete:a"});
    EXPECT(FORM, {"POST", LAB "/merge_requests/1/merge?_method=put", NULL, "push:?"},
           {"POST", LAB "/repository/branches/main", "_method=DELETE", UNREADABLE},
           {"POST", LAB "/repository/branches/main", "a=b", ""});
    EXPECT(PARTS,
           {"POST", LAB "/repository/branches/main", PART("'_method'", "DELETE") END, UNREADABLE});
}

static void a_branch_must_be_named_plainly(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'br\\u0061nch':'m\\u0061in'}", "push:main"},
        {"{'branch':'refs/heads/main'}", "push:main"},
        {"{'branch':'a','branch':'main'}", "push:a push:? push:main"},
        {"{'Branch':'a'}", "push:? push:a"},
        {"{'branch':['a']}", "push:? push:a"},
        {"{'branch':'heads/main'}", "push:?"},
        {"{'branch':'refs/heads/refs/heads/main'}", "push:?"},
        {"{'branch':'HEAD'}", "push:?"},
        {"{'branch':'a/../main'}", "push:?"},
        {"{'branch':'main '}", "push:?"},
        {"{'branch':''}", "push:?"},
        {"{'branch':null}", "push:?"},
        {"{'branch':1}", "push:?"},
        {"{'author':{'branch':'a'}}", "push:?"},
        {"", "push:?"},
        {"[{'branch':'a'}]", UNREADABLE},
        {"{/**/'branch':'a'}", UNREADABLE},
        {"{'branch':'a'}{'branch':'main'}", "push:a " UNREADABLE},
        {"{'branch':'a'", "push:a " UNREADABLE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        EXPECT(SAMPLE_JSON, {"PUT", FILE_AT_HUB, cases[i][0], cases[i][1]});
}

static void every_place_that_names_a_branch_counts(void **state)
{
    (void)state;
    static const struct row rows[] = {
        {"PUT", FILE_AT_LAB "?branch=main", "{'branch':'a'}", "push:main push:a"},
        {"PUT", FILE_AT_LAB "?branch=a", "{'content':'&branch=main&'}", "push:a"},
        {"PUT", FILE_AT_HUB "?branch=a", "{}", "push:a push:?"},
        {"DELETE", LAB "/repository/branches/a?branch=main", NULL, "delete:a delete:main"},
        {0},
    };
    expect_rows(SAMPLE_JSON, rows);
    EXPECT(FORM, {"PUT", FILE_AT_HUB, "{'message':'a & b; c','branch':'a'}", "push:a"},
           {"PUT", FILE_AT_HUB, "branch=a", "push:a push:?"},
           {"PUT", FILE_AT_LAB, "{'x':'&branch=main&','branch':'a'}", "push:main push:a"},
           {"PUT", FILE_AT_LAB, "actions[][branch]=x&br%61nch=a%2Fx", "push:a/x"},
           {"PUT", FILE_AT_LAB, "branch=a&x;branch=main", "push:a push:?"},
           {"PUT", FILE_AT_HUB, "{'message':'Tidy; branch is green','branch':'a'}", "push:a"},
           {"PUT", FILE_AT_LAB, "branch=a&branch+=main", "push:a push:?"},
           {"PUT", FILE_AT_LAB, "branch=a%2", "push:?"},
           {"PUT", FILE_AT_LAB, "branch=a;x", "push:?"},
           {"PUT", FILE_AT_LAB, "branch=a&+[branch]=main", "push:a push:?"},
           {"PUT", FILE_AT_LAB, "branch=a&BRANCH=b", "push:a push:?"},
           {"PUT", FILE_AT_LAB, "branch=a&branch", "push:a push:?"});
    EXPECT(NULL, {"POST", FILE_AT_LAB "?branch=a", "branch=main", "push:a push:main"});
    EXPECT(SAMPLE_JSON "; charset=utf-16", {"PUT", FILE_AT_HUB, "{'branch':'a'}", UNREADABLE});
    sample_expect((struct sample){"PUT", FILE_AT_LAB, FORM, "branch=a", .is_coded = true},
                  UNREADABLE);
    sample_expect((struct sample){"PUT", FILE_AT_LAB "?branch=a", FORM, "", .gives_up = true},
                  "push:a " UNREADABLE);
}

static void only_a_usual_multipart_form_is_read(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {PART("'f'; filename='a b.c'\r\nContent-Type: text/plain", "--b\r\nname='branch'") END, ""},
        {PART("'x[]'", "") PART("'branch'", "main") END, " push:main"},
        {PART("'[branch]'", "main") END, " push:?"},
        {PART("branch", "main") END, " " UNREADABLE},
        {PART("'br\\anch'", "main") END, " " UNREADABLE},
        {PART("'x'; name='branch'", "main") END, " " UNREADABLE},
        {PART("'x'; filename='; name=branch;'", "main") END, " " UNREADABLE},
        {PART("'x'\r\nContent-ID: branch", "main") END, " " UNREADABLE},
        {PART("'x'", "y" PART("'z'", "")) END, " " UNREADABLE},
        {PART("'x'", "") END PART("'branch'", "main") END, " " UNREADABLE},
        {PART("'branch'", "main"), " " UNREADABLE},
        {"{'branch':'main'}", " " UNREADABLE},
        {"{'branch':'main'}" PART("'x'", "") END, " " UNREADABLE},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        TEXT(actions);
        buffer_printf(&actions, "push:a%s", cases[i][1]);
        EXPECT(PARTS, {"PUT", FILE_AT_LAB "?branch=a", cases[i][0], buffer_string(&actions)});
    }
    EXPECT(PARTS "; boundary=c", {"PUT", FILE_AT_LAB, PART("'branch'", "a") END, UNREADABLE});
}

static void expect_padded(const char *headers, const char *start, char padding, const char *end,
                          const char *actions)
{
    /* These lengths put the end on each side of the place where a form's reader makes room. */
    for (size_t length = 4000; length < 4110; length++) {
        TEXT(body);
        buffer_append_text(&body, start);
        for (size_t i = 0; i < length; i++)
            buffer_append_byte(&body, padding);
        buffer_append_text(&body, end);
        EXPECT(headers, {"PUT", FILE_AT_LAB, buffer_string(&body), actions});
    }
}

static void length_hides_nothing(void **state)
{
    (void)state;
    expect_padded(SAMPLE_JSON, "{'content':'", 'x', "','branch':'a'}", "push:a");
    expect_padded(SAMPLE_JSON, "{'branch':'", 'x', "'}", "push:?");
    expect_padded(FORM, "content=", 'x', "&branch=a", "push:a");
    expect_padded(FORM, "branch=a&", '[', "branch=main", "push:a push:?");
    expect_padded(PARTS, PART("'content'", ""), '-', "\r\n" PART("'branch'", "a") END, "push:a");
    expect_padded(PARTS, PART("'branch'", "main"), 'x', "\r\n" END, "push:?");
}

/* A server could act once the object has ended. */
static void the_default_branch_is_known_at_the_last_brace(void **state)
{
    (void)state;
    struct sample_run run;
    sample_start(&run, (struct sample){"PUT", FILE_AT_HUB, SAMPLE_JSON, .body = ""});
    inspection_feed(&run.inspection, SLICE("{}"));
    assert_string_equal(sample_actions(&run), "push:?");
    sample_release(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(githubs_routes),
        cmocka_unit_test(gitlabs_routes),
        cmocka_unit_test(giteas_routes),
        cmocka_unit_test(other_work_changes_no_ref),
        cmocka_unit_test(every_reading_of_the_path_counts),
        cmocka_unit_test(every_method_counts),
        cmocka_unit_test(a_branch_must_be_named_plainly),
        cmocka_unit_test(every_place_that_names_a_branch_counts),
        cmocka_unit_test(only_a_usual_multipart_form_is_read),
        cmocka_unit_test(length_hides_nothing),
        cmocka_unit_test(the_default_branch_is_known_at_the_last_brace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
