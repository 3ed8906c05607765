/* Which requests are read as GraphQL, and in which forms. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/support/inspection.h"

#define UNKNOWN "query:? mutation:? subscription:?"
#define UNKNOWN_AT_FORGE "push:? delete:? " UNKNOWN
#define FORM "Content-Type: application/x-www-form-urlencoded"
#define DOCUMENT "Content-Type: application/graphql"

/* Bodies are written with ' for ". */
static void expect(struct sample sample, const char *actions)
{
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(4096);
    buffer_append_text(&body, sample.body ? sample.body : "");
    buffer_replace(&body, SLICE("'"), SLICE("\""));
    sample.body = sample.body ? buffer_string(&body) : NULL;
    sample_expect(sample, actions);
}

static void expect_bound(const char *headers, const char *body, const char *actions)
{
    expect((struct sample){"POST", "/any", headers, body, .bound = FAMILY_GRAPHQL}, actions);
}

static void expect_get(const char *url, const char *actions)
{
    expect((struct sample){"GET", url, .bound = FAMILY_GRAPHQL}, actions);
}

static void every_form_is_read_at_any_path(void **state)
{
    (void)state;
    expect_bound(SAMPLE_JSON, "{'operationName':'A','query':'query A{a}\\nmutation B{b}'}",
                 "query:a mutation:b");
    expect_bound("Content-Type: image/png", "{'qu\\u0065ry':'\\u007ba}','id':null}", "query:a");
    expect_bound(SAMPLE_JSON, "[{'query':'{a}'},{'query':'mutation{b}'}]", "query:a mutation:b");
    expect_bound(SAMPLE_JSON, "{'_json':[{'query':'{a}'},{'query':'{b}'}]}", "query:a query:b");
    expect_bound(SAMPLE_JSON, "{'query':'{a}','extensions':{'clientLibrary':{}}}", "query:a");
    expect_bound(DOCUMENT, "{a}", "query:a");
    expect_bound("Content-Type: text/plain", "# note\nmutation{a}", "mutation:a");
    expect_bound(FORM, "x=1&%71uery=mutation+%7Ba%7d&variables=%7B%7D", "mutation:a");
    expect_bound(NULL, "query={a}", "query:a");
    expect_get("/any?query=%7Ba%7D&extensions=%7B%22clientLibrary%22%3A1%7D", "query:a");
}

static void a_document_in_a_form_is_read_to_its_end(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(1 << 16);
    buffer_printf(&body, "query=mutation%%7Ba(n:1%05000d)+b%%7D&x=1;y", 0);
    sample_expect((struct sample){"POST", "/gql", FORM, .body = buffer_string(&body)},
                  "mutation:a mutation:b");
}

static void a_body_that_is_both_json_and_a_form_counts_as_both(void **state)
{
    (void)state;
    expect_bound(FORM, "{'query':'{a}','x':'&query=mutation{b}&'}", "query:a mutation:b");
    expect((struct sample){"POST", "/gql", FORM, .body = "{'query':'{a(u:\\'?x&id=1;\\')}'}"},
           "query:a");
}

static void other_traffic_is_of_no_family(void **state)
{
    (void)state;
    static const char *const bodies[] = {
        "{'query':'cats'}",
        "{'query':{'match':{'a':'b'}},'Query':7}",
        "{'id':1,'document_id':2,'extensions':'jpg'}",
        "{'json':{'variables':[]}}",
        "[1,[2]]",
        "",
        "\x89PNG\r\n{",
        "query=cats&id=1",
        "# Notes\n\nSee {this}.",
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        expect_bound(FORM, bodies[i], "");
    expect_get("/search?query=cats", "");
    expect_get("/graphql", "");
    expect_get("/topics/graphql?page=2", "");
    struct sample file = {"PUT", "/a/graphql", SAMPLE_JSON, "{'a':1}", .bound = FAMILY_GRAPHQL};
    expect(file, "");
    file.method = "POST";
    file.url = "/files/schema.graphql";
    expect(file, "");
}

static void what_cannot_be_read_with_certainty_is_unknown(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {SAMPLE_JSON, "{'query':'{a'}"},
        {SAMPLE_JSON, "{'query':'x','query':'{a}'}"},
        {SAMPLE_JSON, "{'Query':'{a}'}"},
        {SAMPLE_JSON, "{'query':['mutation','{a}']}"},
        {SAMPLE_JSON, "{query:'{a}'}"},
        {SAMPLE_JSON, "'{\\'query\\':\\'{a}\\'}'"},
        {SAMPLE_JSON, "{'a':1}{'query':'{a}'}"},
        {SAMPLE_JSON, "{'documentId':'sha256:1'}"},
        {SAMPLE_JSON, "{'id':'1','variables':{}}"},
        {SAMPLE_JSON, "{'operationName':'A','variables':{}}"},
        {SAMPLE_JSON, "{'extensions':{'persistedQuery':{'version':1}}}"},
        {SAMPLE_JSON "; charset=utf-7", "+AHs-"},
        {"Content-Type: multipart/form-data; boundary=b", "--b"},
        {"Content-Type: text/plain", "mutation{a} x"},
        {DOCUMENT, "type A"},
        {DOCUMENT, "query"},
        {FORM, "query={a}&query={b}"},
        {FORM, "query[]={a}"},
        {FORM, "+[query]={a}"},
        {FORM, "x=1;query={a}"},
        {FORM, "query=%23;%0A{a}"},
        {FORM, "query={a}%23%zz"},
        {FORM, "query={a}%23%ff"},
        {FORM, "_json[][query]={a}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_bound(cases[i][0], cases[i][1], UNKNOWN);
    expect_get("/any?extensions=%7B%22persistedQuery%22%3A%7B%7D%7D", UNKNOWN);
    expect((struct sample){.url = "/", .body = "", .bound = FAMILY_GRAPHQL, .gives_up = true},
           UNKNOWN);

    expect_bound(SAMPLE_JSON, "{'query':'{a}','query':'{b}'}", "query:a " UNKNOWN);
    expect_bound(SAMPLE_JSON, "{'query':'{a}','id':'7'}", "query:a " UNKNOWN);
    expect_bound(SAMPLE_JSON, "{'query':'{a}','_json':[{'query':'{b}'}]}",
                 "query:a " UNKNOWN " query:b");
}

static void parameters_in_both_the_url_and_the_body_are_unknown(void **state)
{
    (void)state;
    struct sample sample = {"POST", "/gql?operationName=A&op=A", .body = "{'query':'{a}'}"};
    expect(sample, "query:a");
    sample.url = "/any?variables=%7B%7D";
    sample.bound = FAMILY_GRAPHQL;
    expect(sample, "query:a " UNKNOWN);
    sample.url = "/any?query={b}";
    sample.body = "{}";
    expect(sample, "query:b " UNKNOWN);
}

static void an_endpoint_must_be_sent_a_document(void **state)
{
    (void)state;
    static const char *const bodies[] = {"{'hash':'1'}", "{'query':'cats'}", "hash=1", "\x1f\x8b",
                                         "{'_json':[{}]}"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        expect((struct sample){"POST", "/graphql", FORM, .body = bodies[i]}, UNKNOWN_AT_FORGE);
        expect((struct sample){"POST", "/graphql", SAMPLE_JSON, .body = bodies[i]},
               UNKNOWN_AT_FORGE);
    }
    expect((struct sample){"GET", .url = "/graphql?id=1"}, UNKNOWN_AT_FORGE);
    expect((struct sample){.url = "/graphql", .body = "{'_json':[{'query':'{a}'}]}"}, "query:a");
}

static void a_rule_on_refs_binds_the_forges_endpoints(void **state)
{
    (void)state;
    static const char *const urls[] = {"/graphql",        "/api/GraphQL/",  "/api/%67raphql.json",
                                       "/api/graphql.ts", "/api/graphql;x", "/api/glql",
                                       "/a/../b"};
    struct sample sample = {.body = "{\"x\":1,\"query\":\"mutation{deleteRef}\"}",
                            .bound = FAMILY_REFS};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        struct sample_run run;
        sample.url = urls[i];
        sample_inspect(&run, sample);
        assert_true(slice_contains(slice_of(sample_actions(&run)), SLICE("mutation:deleteRef")));
        assert_true(slice_contains(slice_of(sample_actions(&run)), SLICE("delete:?")));
        sample_release(&run);
    }
    sample.url = "/search";
    expect(sample, "");
    sample = (struct sample){"GET", "/%67raphql?%71uery=mutation{deleteRef}", .bound = FAMILY_REFS};
    expect(sample, "mutation:deleteRef delete:?");
}

static void a_websocket_is_unknown_if_bound_or_hinted(void **state)
{
    (void)state;
    struct sample sample = {"GET", "/socket", .bound = FAMILY_REFS, .form = INSPECTED_HANDSHAKE};
    expect(sample, "");
    sample.url = "/-/cable";
    expect(sample, "push:? delete:?");
    sample.bound = 0;
    expect(sample, "");
    sample.bound = FAMILY_GRAPHQL;
    expect(sample, UNKNOWN);
    sample.bound = 0;
    sample.headers = "Sec-WebSocket-Protocol: graphql-transport-ws";
    expect(sample, UNKNOWN);
    expect((struct sample){"GET", "/graphql", .form = INSPECTED_HANDSHAKE}, UNKNOWN_AT_FORGE);
}

static void without_a_rule_only_hinted_bodies_are_read(void **state)
{
    (void)state;
    expect((struct sample){.url = "/", .body = "{'query': '\\n query{a}'}", .has_start = true},
           "query:a");
    expect((struct sample){.url = "/graphql/v2", .body = "{'query':'{a}'}"}, "query:a");
    expect((struct sample){"GET", .url = "/?query=%7Ba%7D"}, "query:a");
    expect((struct sample){"GET", .url = "/logs?query={app=%22a%22}"}, "");
    expect((struct sample){.url = "/", .body = "{'query':'{app=1}'}", .has_start = true}, "");

    struct sample_run run;
    sample_start(&run, (struct sample){.url = "/", .body = "{\"title\":\"a\"}", .has_start = true});
    assert_int_equal(run.budget.used, 0);
    sample_release(&run);
    static const char *const starts[] = {"{\"title\":\"x\",", "{\"query\":{", "[1,", "a,b"};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        sample_start(&run, (struct sample){.url = "/", .body = ""});
        assert_true(inspection_unread(&run.inspection) & FAMILY_GRAPHQL);
        inspection_feed(&run.inspection, slice_of(starts[i]));
        assert_int_equal(inspection_unread(&run.inspection), 0);
        sample_release(&run);
    }
}

static void actions_come_before_the_body_ends(void **state)
{
    (void)state;
    struct sample_run run;
    sample_start(&run, (struct sample){.url = "/graphql", .body = ""});
    inspection_feed(&run.inspection, SLICE("{\"query\":\"mutation{deleteRef}\""));
    assert_string_equal(sample_actions(&run), "mutation:deleteRef");
    inspection_feed(&run.inspection, SLICE("}"));
    assert_string_equal(sample_actions(&run), "mutation:deleteRef delete:?");
    sample_release(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_is_read_at_any_path),
        cmocka_unit_test(a_document_in_a_form_is_read_to_its_end),
        cmocka_unit_test(a_body_that_is_both_json_and_a_form_counts_as_both),
        cmocka_unit_test(other_traffic_is_of_no_family),
        cmocka_unit_test(what_cannot_be_read_with_certainty_is_unknown),
        cmocka_unit_test(parameters_in_both_the_url_and_the_body_are_unknown),
        cmocka_unit_test(an_endpoint_must_be_sent_a_document),
        cmocka_unit_test(a_rule_on_refs_binds_the_forges_endpoints),
        cmocka_unit_test(a_websocket_is_unknown_if_bound_or_hinted),
        cmocka_unit_test(without_a_rule_only_hinted_bodies_are_read),
        cmocka_unit_test(actions_come_before_the_body_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
