/* The tool calls in a model's answer: each once, in order, and with its arguments joined. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/support/answers.h"

#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(16 << 20)

/* clang-format off */
#define BLOCK(index, block) EVENT("{'content_block':{" block "},'index':" #index "}")
#define PART(index, json) EVENT("{'delta':{'partial_json':'" json "'},'index':" #index "}")

static void anthropic_has_blocks(void **state)
{
    (void)state;
    expect_answer("{'content':[{'type':'text','text':'a'},"
                  "{'input':{'q':[1]},'name':'web_search','type':'server_tool_use'},"
                  "{'type':'mcp_tool_use','name':'b','input':{}}]}",
                  "none web_search({'q':[1]}) b({})");
    expect_cut_answer(BLOCK(1, "'type':'tool_use','name':'a','input':{}") PART(1, "")
                      BLOCK(2, "'type':'tool_use','name':'b','input':{}")
                      BLOCK(3, "'type':'tool_use','name':'c','input':{}")
                      PART(2, "{\\'x") PART(3, "[") PART(2, "\\':1}") PART(4, "stray")
                      "data: {'index':3,'delta':{'partial_json':'1",
                      "none a({}) b({'x':1}) c([)");
    expect_answer(EVENT("{'type':'message_start','message':{'content':["
                        "{'type':'tool_use','name':'a','input':{'x':1}}]}}"), "none a({'x':1})");
}

#define CALLS(choice, calls) \
    EVENT("{'choices':[{'delta':{'tool_calls':[" calls "]},'index':" #choice "}]}")

static void chat_has_fragments_by_choice_and_index(void **state)
{
    (void)state;
    expect_answer(CALLS(0, "{'index':0,'id':'1','type':'function','function':{'name':'a'}},"
                           "{'function':{'arguments':'x','name':'b'},'id':'2','index':1}")
                  CALLS(1, "{'index':0,'id':'3','type':'custom','custom':{'name':'c','input':'p'}}")
                  CALLS(0, "{'function':{'arguments':'1','name':null},'index':0}")
                  CALLS(0, "{'index':1,'function':{'arguments':'y'}}")
                  CALLS(1, "{'index':0,'custom':{'input':'q'}}"),
                  "none a(1) b(xy) c(pq)");
    expect_answer("{'choices':[{'message':{'tool_calls':[{'function':{'name':'a','arguments':'1'}},"
                  "{'function':{'name':'a','arguments':{'x':2}}}]}},"
                  "{'index':1,'message':{'function_call':{'name':'b','arguments':'3'}}}]}",
                  "none a(1) a({'x':2}) b(3)");
}

static void gateways_take_liberties_with_indexes_ids_and_names(void **state)
{
    (void)state;
    expect_answer(CALLS(0, "{'index':0,'id':'1','function':{'name':'a','arguments':'x'}}")
                  CALLS(0, "{'index':0,'id':'2','function':{'name':'a','arguments':'y'}}")
                  CALLS(0, "{'index':0,'function':{'name':'b','arguments':'z'}}"),
                  "none a(x) a(y) b(z)");
    expect_answer(CALLS(0, "{'function':{'name':'a','arguments':'x'}}")
                  CALLS(0, "{'function':{'name':'a'}}") CALLS(0, "{'function':{'arguments':'y'}}"),
                  "none a(x) a(y)");
    expect_answer(CALLS(0, "{'index':0,'id':'1','type':'function'}")
                  CALLS(0, "{'index':0,'function':{'name':'a','arguments':'x'}}")
                  CALLS(0, "{'index':0,'id':'2','function':{'arguments':'y'}}")
                  CALLS(0, "{'index':0,'function':{'name':'a','arguments':'z'}}"),
                  "none a(xyz)");
}

#define STEP(index, step) EVENT("{'event_type':'step.start','index':" #index ",'step':" step "}")
#define STEP_DELTA(index, delta) \
    EVENT("{'event_type':'step.delta','index':" #index ",'delta':{" delta "}}")

static void an_interaction_has_steps(void **state)
{
    (void)state;
    expect_answer("{'steps':[{'type':'thought'},{'type':'function_result','name':'b'},"
                  "{'type':'function_call','id':'1','name':'a','arguments':{'x':1}}]}",
                  "none a({'x':1})");
    expect_answer(STEP(0, "{'type':'model_output'}") STEP_DELTA(0, "'type':'text','text':'words'")
                  STEP(1, "{'type':'function_call','id':'1','name':'a','arguments':{}}")
                  STEP_DELTA(1, "'arguments':'x'") STEP_DELTA(1, "'arguments':'y'")
                  STEP(2, "{'type':'google_search_call','id':'2'}")
                  STEP_DELTA(2, "'type':'google_search_call','arguments':{'queries':['q']}"),
                  "none a(xy) google_search_call({'queries':['q']})");
}

#define ITEM(when, index, item) \
    EVENT("{'item':" item ",'output_index':" #index ",'type':'response.output_item." when "'}")
#define DELTA(kind, index, text) \
    EVENT("{'delta':'" text "','output_index':" #index ",'type':'response." kind ".delta'}")
#define COMPLETED(items) EVENT("{'type':'response.completed','response':{'output':[" items "]}}")
#define FUNCTION(id, arguments) \
    "{'type':'function_call','call_id':'" id "','name':'a','arguments':'" arguments "'}"

static void responses_repeats_its_items(void **state)
{
    (void)state;
    expect_answer(ITEM("added", 1, FUNCTION("1", "")) DELTA("function_call_arguments", 1, "x")
                  ITEM("done", 1, FUNCTION("1", "x")) ITEM("done", 2, FUNCTION("2", "y"))
                  COMPLETED("{}," FUNCTION("1", "x") "," FUNCTION("2", "y") "," FUNCTION("3", "z")),
                  "none a(x) a(y) a(z)");
    expect_answer(ITEM("done", 0, FUNCTION("1", "x")) COMPLETED(""), "none a(x)");
    expect_answer(ITEM("done", 5, FUNCTION("1", "x")) COMPLETED(FUNCTION("1", "x")), "none a(x)");
    expect_answer(ITEM("added", 0, "{'type':'shell_call','call_id':'1','id':'one'}")
                  ITEM("done", 0, "{'id':'other','type':'shell_call','call_id':'1'}"),
                  "none shell_call()");
    expect_cut_answer(ITEM("added", 0, FUNCTION("1", "")) DELTA("function_call_arguments", 0, "x")
                      DELTA("output_text", 0, "words") DELTA("function_call_arguments", 0, "y"),
                      "none a(xy)");
}

static void a_call_with_no_name_goes_by_its_type(void **state)
{
    (void)state;
    expect_answer("{'output':[{'type':'reasoning','id':'1'},"
                  "{'name':'exec','type':'custom_tool_call','input':'a\\nb'},"
                  "{'type':'local_shell_call','action':{'command':['ls']}},"
                  "{'type':'shell_call_output','call_id':'2'},"
                  "{'type':'apply_patch_call','operation':{'path':'a'}},"
                  "{'type':'computer_call','action':null,'actions':[{'type':'click'}]},"
                  "{'type':'mcp_approval_request','name':'b','arguments':'{}'},"
                  "{'type':'code_interpreter_call','code':'1+1'},{'type':'future_call'}]}",
                  "none exec(a\nb) local_shell_call({'command':['ls']}) "
                  "apply_patch_call({'path':'a'}) computer_call([{'type':'click'}]) b({}) "
                  "code_interpreter_call(1+1) future_call()");
}

#define PARTS(parts) "{'candidates':[{'content':{'parts':[" parts "]}}]}"

static void gemini_has_whole_calls(void **state)
{
    (void)state;
    expect_answer("[" PARTS("{'functionCall':{'args':{'x':1},'name':'a'}},"
                            "{'functionCall':{'name':'a'}}") ","
                  PARTS("{'functionCall':{'name':'a'}}") ","
                  PARTS("{'functionCall':{'partialArgs':[1]}},{'functionCall':{}}") ","
                  PARTS("{'executableCode':{'code':'1+1'}}") "]",
                  "none a({'x':1}) a() a([1]) executableCode(1+1)");
}

static void bedrock_has_blocks_with_no_type(void **state)
{
    (void)state;
    expect_answer("{'output':{'message':{'content':[{'text':'a'},"
                  "{'toolUse':{'name':'a','input':{'x':1}}},{'toolUse':{'name':'a'}}]}}}",
                  "none a({'x':1}) a()");
}

static void append_calls(struct buffer *body, const char *before, size_t count, const char *after)
{
    for (size_t i = 0; i < count; i++) {
        append_quoted(body, before);
        buffer_append_number(body, i);
        append_quoted(body, after);
    }
}

static void calls_past_the_limit_are_counted_once(void **state)
{
    (void)state;
    TEXT(body);
    const size_t count = MODEL_STEPS_MAX + 5;
    for (int repeat = 0; repeat < 2; repeat++)
        append_calls(&body, "data: {'item':{'type':'a_call'},'output_index':", count, "}\n\n");
    const size_t events_length = buffer_length(&body);
    append_quoted(&body, "data: {'response':{'output':[");
    append_calls(&body, "{'type':'a_call','id':'", count, "'},");
    append_quoted(&body, "{}]}}\n\n");
    const struct slice all = buffer_view(&body);
    const struct slice bodies[] = {all, slice_take(all, events_length),
                                   slice_drop(all, events_length)};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        SCOPED(model_answer_release) struct model_answer answer = {0};
        read_answer(bodies[i], ENDS_WELL, &answer);
        assert_int_equal(answer.step_count, MODEL_STEPS_MAX);
        assert_int_equal(answer.steps_omitted, 5);
    }
}

static void long_arguments_are_cut(void **state)
{
    (void)state;
    TEXT(fragments);
    append_quoted(&fragments, BLOCK(0, "'type':'tool_use','name':'a'"));
    append_calls(&fragments, "data: {'delta':{'partial_json':'12345", 2000, "'}}\n\n");
    TEXT(whole);
    append_quoted(&whole, "{'content':[{'type':'tool_use','input':[");
    append_calls(&whole, "12345", 2000, ",");
    append_quoted(&whole, "0]}]}");
    const struct slice bodies[] = {buffer_view(&fragments), buffer_view(&whole)};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        SCOPED(model_answer_release) struct model_answer answer = {0};
        read_answer(bodies[i], ENDS_WELL, &answer);
        assert_int_equal(answer.step_count, 1);
        assert_int_equal(buffer_length(&answer.steps[0].arguments), MODEL_ARGUMENTS_KEPT);
        assert_true(answer.steps[0].is_cut);
    }
}

static void expect_within(size_t memory, bool keeps_arguments, const char *wanted)
{
    TEXT(body);
    append_quoted(&body,
                  ITEM("added", 0, FUNCTION("1", "")) DELTA("function_call_arguments", 0, "x")
                  ITEM("done", 0, FUNCTION("1", "x")) ITEM("done", 1, FUNCTION("2", "y"))
                  EVENT("{'type':'response.completed','response':{'output':[" FUNCTION("1", "x") ","
                        FUNCTION("2", "y") "],'usage':{'input_tokens':9,'output_tokens':4}}}"));
    struct budget budget = {.limit = memory};
    struct model_answer answer = {0};
    struct model_reader *reader = model_reader_new(SLICE(""), keeps_arguments, &budget, &answer);
    model_reader_feed(reader, buffer_view(&body));
    model_reader_free(&reader);
    TEXT(text);
    describe_answer(&text, &answer);
    assert_string_equal(buffer_string(&text), wanted);
    model_answer_release(&answer);
    assert_int_equal(budget.used, 0);
}

static void arguments_are_kept_only_on_request(void **state)
{
    (void)state;
    expect_within(1 << 20, true, "final 9+4 a(x) a(y)");
    expect_within(1 << 20, false, "final 9+4 a() a()");
}

static void a_want_of_memory_costs_steps_and_never_usage(void **state)
{
    (void)state;
    expect_within(0, true, "final 9+4 +2");
    expect_within(500, false, "final 9+4 a() +1");
    expect_within(2000, true, "final 9+4 a(...) a(...)");
}

static void an_omitted_call_stays_omitted_when_memory_returns(void **state)
{
    (void)state;
    static const char *const events[] = {
        ITEM("added", 0, FUNCTION("1", "x")),
        ITEM("added", 0, FUNCTION("2", "")),
        DELTA("function_call_arguments", 0, "y") ITEM("done", 0, FUNCTION("2", "y")),
    };
    struct budget budget = {0};
    SCOPED(model_answer_release) struct model_answer answer = {0};
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new(SLICE(""), true, &budget, &answer);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        TEXT(event);
        append_quoted(&event, events[i]);
        budget.limit = i == 1 ? budget.used : 1 << 20;
        model_reader_feed(reader, buffer_view(&event));
    }
    TEXT(text);
    describe_answer(&text, &answer);
    assert_string_equal(buffer_string(&text), "none a(x) +1");
}
/* clang-format on */

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(anthropic_has_blocks),
        cmocka_unit_test(chat_has_fragments_by_choice_and_index),
        cmocka_unit_test(gateways_take_liberties_with_indexes_ids_and_names),
        cmocka_unit_test(an_interaction_has_steps),
        cmocka_unit_test(responses_repeats_its_items),
        cmocka_unit_test(a_call_with_no_name_goes_by_its_type),
        cmocka_unit_test(gemini_has_whole_calls),
        cmocka_unit_test(bedrock_has_blocks_with_no_type),
        cmocka_unit_test(calls_past_the_limit_are_counted_once),
        cmocka_unit_test(long_arguments_are_cut),
        cmocka_unit_test(arguments_are_kept_only_on_request),
        cmocka_unit_test(a_want_of_memory_costs_steps_and_never_usage),
        cmocka_unit_test(an_omitted_call_stays_omitted_when_memory_returns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
