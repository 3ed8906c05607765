#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "tests/unit/support/inspection.h"

#define CALL_WITH(id, name) \
    "{\"jsonrpc\":\"2.0\"," id "\"method\":\"tools/call\",\"params\":{\"name\":\"" name "\"}}"
#define CALL(name) CALL_WITH("\"id\":1,", name)
#define REFUSED(id)                                                                                \
    "{\"jsonrpc\":\"2.0\",\"id\":" id ",\"result\":{\"resultType\":\"complete\",\"isError\":true," \
    "\"content\":[{\"type\":\"text\",\"text\":\"\\\"no\\\"\"}]}}"

/* Bodies are written with ' for ". */
static void expect_bound(const char *text, const char *actions)
{
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(4096);
    buffer_append_text(&body, text);
    buffer_replace(&body, SLICE("'"), SLICE("\""));
    sample_expect((struct sample){.url = "/any",
                                  .headers = "Content-Type: text/plain",
                                  .body = buffer_string(&body),
                                  .bound = FAMILY_MCP},
                  actions);
}

static void each_call_names_its_tool(void **state)
{
    (void)state;
    expect_bound(CALL("read"), "tool:read");
    expect_bound("{'params':{'arguments':{'name':'x'},'name':'a'},'method':'tools\\/call'}",
                 "tool:a");
    expect_bound("{'m\\u0065thod':'tools/call','params':{'name':'\\u0061'}} \n", "tool:a");
    expect_bound("[" CALL("a") ",{'method':'prompts/get','params':{'name':'p'}}," CALL("b") "]",
                 "tool:a tool:b");
}

static void other_messages_and_other_bodies_have_no_action(void **state)
{
    (void)state;
    expect_bound("{'jsonrpc':'2.0','id':1,'method':'tools/list'}", "");
    expect_bound("{'jsonrpc':'2.0','id':1,'result':{'method':'tools/call'}}", "");
    expect_bound("{'Method':'GET','params':{'Name':1}}", "");
    expect_bound("\x89PNG\r\n", "");
    expect_bound("'name','age'\n", "");
    expect_bound("", "");
}

static void what_servers_read_apart_is_unknown(void **state)
{
    (void)state;
    static const char *const bodies[] = {
        "{'params':{'name':'a','name':'b'},'method':'tools/call'}",
        "{'method':'tools/call','params':{'Name':'a','name':'b'}}",
        "{'method':'tools/call','params':{},'params':{'name':'a'}}",
        "{'method':'tools/call','param\xc5\xbf':{'name':'b'}}",
        "{'method':'tools/call','method':'ping','params':{'name':'a'}}",
        "{'method':'ping','METHOD':'tools/call','params':{'name':'a'}}",
        "{'method':'Tools/Call','params':{'name':'a'}}",
        "{'method':'tools/call\\u0000x','params':{'name':'a'}}",
        "{'method':['tools/call'],'params':{'name':'a'}}",
        "{'method':'tools/call','params':[{'name':'a'}]}",
        "{'method':'tools/call','params':{'name':['a']}}",
        "{'method':'tools/call','params':{'name':7}}",
        "{'method':'tools/call','params':{'name':'a '}}",
        "{'method':'tools/call','params':{'name':'a\\u0000b'}}",
        "{'method':'tools/call'}",
        "{'method':'tools/call','params':{'name':'a",
        "{'method':'ping'}" CALL("a"),
        "/**/" CALL("a"),
        "{method:'tools/call'}",
        "'{\\'method\\':\\'tools/call\\'}'",
        " '\\u007b}'",
    };
    for (size_t i = 0; i < COUNT_OF(bodies); i++)
        expect_bound(bodies[i], "tool:?");
    expect_bound(CALL("a") "x", "tool:a tool:?");
    expect_bound("{'method':'tools/call','params':{'name':'a','name':'b'}}", "tool:a tool:?");

    struct sample sample = {.url = "/", SAMPLE_BYTES("{\0\"\0"), .bound = FAMILY_MCP};
    sample_expect(sample, "tool:?");
    sample = (struct sample){.url = "/", .body = "", .bound = FAMILY_MCP, .gives_up = true};
    sample_expect(sample, "tool:?");
    sample = (struct sample){.url = "/mcp", .body = "name=a", .bound = FAMILY_MCP};
    sample_expect(sample, "tool:?");
    sample.url = "/";
    sample.headers = SAMPLE_JSON "; charset=utf-7";
    sample_expect(sample, "tool:?");
    sample.headers = "Content-Type: application/x-www-form-urlencoded; a=application/json";
    sample_expect(sample, "tool:?");
}

static void a_name_that_was_cut_is_unknown(void **state)
{
    (void)state;
    char body[1024];
    snprintf(body, sizeof body, CALL("%0*d"), 2 * ACTION_NAME_MAX, 0);
    expect_bound(body, "tool:?");
    snprintf(body, sizeof body, "{'method':'%300s','params':{'name':'a'}}", "tools/call");
    expect_bound(body, "tool:?");
}

static void a_header_adds_its_own_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"Mcp-Method: tools/call\nMcp-Name: a", "tool:a"},
        {"Mcp-Method: tools/call\nMcp-Name: b\nmcp-name: c", "tool:b tool:c tool:a"},
        {"Mcp-Name: =?base64?w6k=?=", "tool:\xc3\xa9 tool:a"},
        {"Mcp-Name: =?base64?*?=", "tool:? tool:a"},
        {"Mcp-Method: resources/read\nMcp-Name: file:///b", "tool:a"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        sample_expect((struct sample){.url = "/", .headers = cases[i][0], .body = CALL("a")},
                      cases[i][1]);
}

static void a_websocket_is_unknown_if_bound_or_hinted(void **state)
{
    (void)state;
    struct sample sample = {"GET", "/socket", .form = INSPECTED_HANDSHAKE};
    sample_expect(sample, "");
    sample.bound = FAMILY_MCP;
    sample_expect(sample, "tool:?");
    sample.bound = 0;
    sample.headers = "Sec-WebSocket-Protocol: mcp";
    sample_expect(sample, "tool:?");
    sample_expect((struct sample){"GET", "/mcp", .form = INSPECTED_HANDSHAKE}, "tool:?");
}

static void without_a_rule_only_hinted_bodies_are_read(void **state)
{
    (void)state;
    sample_expect((struct sample){.url = "/v1/mcp/", .body = CALL("a")}, "tool:a");
    sample_expect((struct sample){.url = "/", .body = CALL("a"), .has_start = true}, "tool:a");
    sample_expect((struct sample){.url = "/mcp", .body = "{\"method\":\"tools/call\"}"}, "tool:?");
    sample_expect((struct sample){.url = "/mcp", .body = "{oops"}, "");

    struct sample_run run;
    sample_start(&run, (struct sample){.url = "/", .body = "{\"a\":1}", .has_start = true});
    assert_int_equal(run.budget.used, 0);
    sample_release(&run);
    sample_start(&run, (struct sample){.url = "/", .body = ""});
    assert_true(inspection_unread(&run.inspection) & FAMILY_MCP);
    inspection_feed(&run.inspection, SLICE("{\"method\":\"eth_call\","));
    assert_int_equal(inspection_unread(&run.inspection), 0);
    sample_release(&run);
}

static void expect_answer(const char *url, const char *body, const char *wanted)
{
    struct sample_run run;
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(1 << 20);
    sample_inspect(&run, (struct sample){.url = url, .body = body, .bound = FAMILY_MCP});
    const char *type = inspection_answer(&run.inspection, SLICE("\"no\""), &answer);
    assert_string_equal(type ? type : "", *wanted ? "application/json" : "");
    assert_string_equal(buffer_string(&answer), wanted);
    sample_release(&run);
}

static void the_refusal_gives_each_id_back_as_written(void **state)
{
    (void)state;
    expect_answer("/", CALL_WITH("\"id\":12345678901234567890.0,", "a"),
                  REFUSED("12345678901234567890.0"));
    expect_answer("/", "{\"method\":\"tools/call\",\"id\" : \"\\u0041\" }", REFUSED("\"\\u0041\""));
    expect_answer("/", "[" CALL("a") ",{\"method\":\"ping\",\"id\":2},{\"id\":3,\"result\":{}}]",
                  "[" REFUSED("1") ",{\"jsonrpc\":\"2.0\",\"id\":2,\"error\":{\"code\":-32099,"
                                   "\"message\":\"\\\"no\\\"\"}}]");
}

static void some_calls_have_no_refusal_of_their_own(void **state)
{
    (void)state;
    expect_answer("/", CALL_WITH("", "a"), "");
    expect_answer("/", CALL_WITH("\"id\":null,", "a"), "");
    expect_answer("/", CALL_WITH("\"id\":1,\"id\":2,", "a"), "");
    expect_answer("/", CALL("a") "x", "");
    expect_answer("/", "{\"method\":\"ping\",\"id\":1}", "");
    expect_answer("/messages?sessionId=7", CALL("a"), "");

    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(1 << 20);
    buffer_printf(&body, CALL_WITH("\"id\":1%0300d,", "a"), 0);
    expect_answer("/", buffer_string(&body), "");
    buffer_clear(&body);
    for (int i = 0; i < 65; i++)
        buffer_printf(&body, "%c" CALL("a"), i ? ',' : '[');
    buffer_append_byte(&body, ']');
    expect_answer("/", buffer_string(&body), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_call_names_its_tool),
        cmocka_unit_test(other_messages_and_other_bodies_have_no_action),
        cmocka_unit_test(what_servers_read_apart_is_unknown),
        cmocka_unit_test(a_name_that_was_cut_is_unknown),
        cmocka_unit_test(a_header_adds_its_own_name),
        cmocka_unit_test(a_websocket_is_unknown_if_bound_or_hinted),
        cmocka_unit_test(without_a_rule_only_hinted_bodies_are_read),
        cmocka_unit_test(the_refusal_gives_each_id_back_as_written),
        cmocka_unit_test(some_calls_have_no_refusal_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
