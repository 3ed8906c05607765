/* The counts in a model's answer: what they mean, when they are final, and what is none. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/support/answers.h"

#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(16 << 20)

/* clang-format off */
#define START \
    EVENT("{'type':'message_start','message':{'usage':{'input_tokens':10,'output_tokens':1," \
          "'cache_read_input_tokens':200,'cache_creation_input_tokens':30}}}")
#define WORDS EVENT("{'type':'content_block_delta','index':0,'delta':{'text':'123456'}}")
#define DELTA(usage) \
    EVENT("{'type':'message_delta','delta':{'stop_reason':'end_turn'},'usage':{" usage "}}")
#define STOP EVENT("{'type':'message_stop'}")

#define CHUNK(index, reason, more) \
    EVENT("{'choices':[{'index':" #index ",'delta':{'content':'a'}," \
          "'finish_reason':" reason "}]" more "}")
#define CHAT_USAGE ",'usage':{'prompt_tokens':9,'completion_tokens':4}"
#define DONE EVENT("[DONE]")

static void each_dialect_comes_to_the_same_four_counts(void **state)
{
    (void)state;
    static const char *const answers[] = {
        "{'usage':{'input_tokens':10,'output_tokens':5,'cache_read_input_tokens':20}}",
        "{'usage':{'prompt_tokens':30,'completion_tokens':5,'total_tokens':35,"
            "'prompt_tokens_details':{'cached_tokens':20},"
            "'completion_tokens_details':{'reasoning_tokens':3}}}",
        "{'usage':{'prompt_cache_hit_tokens':20,'prompt_tokens':30,'completion_tokens':5}}",
        "{'usage':{'prompt_tokens':30,'completion_tokens':5,'cache_read_input_tokens':20,"
            "'prompt_tokens_details':{'cached_tokens':20}}}",
        /* Reasoning is only in the total; the prompt cannot have included the cache. */
        "{'usage':{'prompt_tokens':30,'completion_tokens':2,'total_tokens':35,'cached_tokens':20}}",
        "{'usage':{'prompt_tokens':10,'completion_tokens':5,'cache_read_input_tokens':20}}",
        "{'usage':{'input_tokens_details':{'cached_tokens':20},'input_tokens':30,"
            "'output_tokens':5}}",
        "{'usageMetadata':{'promptTokenCount':26,'cachedContentTokenCount':20,'totalTokenCount':35,"
            "'toolUsePromptTokenCount':4,'candidatesTokenCount':2,'thoughtsTokenCount':3}}",
        "{'response':{'usageMetadata':{'promptTokenCount':'30','cachedContentTokenCount':20,"
            "'thoughtsTokenCount':5}}}",
        "{'usage':{'total_input_tokens':26,'total_cached_tokens':20,'total_tool_use_tokens':4,"
            "'total_output_tokens':2,'total_thought_tokens':3,'total_tokens':35}}",
        EVENT("{'interaction':{'status':'in_progress'}}")
        EVENT("{'interaction':{'status':'requires_action','usage':{'total_input_tokens':30,"
              "'total_cached_tokens':20,'total_output_tokens':5}}}"),
        "{'usage':{'inputTokens':10,'outputTokens':5,'cacheReadInputTokens':20,'totalTokens':35}}",
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++)
        expect_cut_answer(answers[i], "final 10+5+20r");
    expect_answer("{'usage':{'input_tokens':30,'output_tokens':5,'input_tokens_details':"
                  "{'cached_tokens':20,'cache_write_tokens':7}}}", "final 3+5+20r+7w");
    expect_answer("{'data':[{'embedding':[0.5]}],'usage':{'prompt_tokens':8}}", "final 8+0");
    expect_answer("{'usage':{'total_tokens':8}}", "final 8+0");
    expect_answer("{'generation':'a','prompt_token_count':8,'generation_token_count':2}",
                  "final 8+2");
    expect_answer("{'inputTextTokenCount':8,'results':[{'tokenCount':2}]}", "final 8+2");
}

static void a_call_that_only_counts_tokens_uses_none(void **state)
{
    (void)state;
    expect_answer("{'input_tokens':8}", "none");
    expect_answer("{'totalTokens':8}", "none");
}

static void counts_in_a_stream_are_cumulative(void **state)
{
    (void)state;
    expect_answer(START DELTA("'output_tokens':7") STOP, "final 10+7+200r+30w");
    expect_answer(START DELTA("'output_tokens':7,'input_tokens':90,'cache_read_input_tokens':null"),
                  "final 90+7+200r+30w");
    expect_answer(START DELTA("'output_tokens':7,'input_tokens':8"), "final 8+7+200r+30w");
    expect_answer(START DELTA("'output_tokens':7,'input_tokens':0,'cache_read_input_tokens':0"),
                  "final 10+7+200r+30w");
    expect_answer(START DELTA("'output_tokens':7") DELTA("'output_tokens':2"),
                  "final 10+7+200r+30w");
    expect_answer(EVENT("{'usageMetadata':{'promptTokenCount':30}}")
                  EVENT("{'usageMetadata':{'promptTokenCount':30,'cachedContentTokenCount':30}}"),
                  "final 0+0+30r");
}

static void every_iteration_counts(void **state)
{
    (void)state;
    expect_answer(START DELTA("'iterations':["
                      "{'type':'compaction','input_tokens':1000,'output_tokens':100},"
                      "{'type':'message','input_tokens':10,'output_tokens':7,"
                      "'cache_read_input_tokens':200}],'input_tokens':10,'output_tokens':7"),
                  "final 1010+107+200r+30w");
}

static void early_counts_are_not_final_however_the_stream_ends(void **state)
{
    (void)state;
    expect_cut_answer(START, "early 10+1+200r+30w");
    expect_answer(START, "early 10+1+200r+30w");
    expect_answer(START STOP DONE, "early 10+1+200r+30w");
    expect_answer(START WORDS DELTA("") STOP, "early 10+1+200r+30w");
    expect_answer(CHUNK(0, "null", CHAT_USAGE), "early 9+4");
    expect_answer(CHUNK(0, "null", CHAT_USAGE) CHUNK(0, "null", "") DONE, "early 9+4");
    expect_answer(EVENT("{'type':'response.created','response':{'usage':{'input_tokens':9}}}"),
                  "early 9+0");
    expect_answer(EVENT("{'interaction':{'status':'in_progress','usage':{'total_tokens':9}}}") DONE,
                  "early 9+0");
    expect_answer("{'status':'queued','usage':{'input_tokens':9}}", "early 9+0");
    expect_answer("{'usage':{'input_tokens':9,'output_tokens':4},'content':[", "early 9+4");
    expect_cut_answer("[{'usageMetadata':{'promptTokenCount':9}}", "early 9+0");
    expect_answer("[{'candidates':[{}],'usageMetadata':{'promptTokenCount':9}},"
                  "{'candidates':[{'finishReason':'STOP'}]}]", "early 9+0");
    expect_answer(CHUNK(0, "'stop'", ",'usage':null") DONE, "none");
    expect_answer(EVENT("{'type':'response.failed','response':{'usage':null}}"), "none");
}

static void the_last_counts_are_final_though_the_client_hangs_up(void **state)
{
    (void)state;
    expect_cut_answer(START WORDS DELTA("'output_tokens':7"), "final 10+7+200r+30w");
    expect_cut_answer(CHUNK(0, "'stop'", "") EVENT("{'choices':[]" CHAT_USAGE "}"), "final 9+4");
    expect_cut_answer(CHUNK(0, "'stop'", "") CHUNK(0, "null", CHAT_USAGE), "final 9+4");
    expect_cut_answer(CHUNK(0, "null", CHAT_USAGE) DONE, "final 9+4");
    expect_cut_answer(EVENT("{'response':{'usage':{'input_tokens':9,'output_tokens':4}},"
                            "'type':'response.incomplete'}"), "final 9+4");
}

static void counts_are_final_only_when_every_choice_has_stopped(void **state)
{
    (void)state;
    expect_cut_answer(CHUNK(1, "null", "") CHUNK(0, "'stop'", CHAT_USAGE), "early 9+4");
    expect_cut_answer(CHUNK(0, "'stop'", CHAT_USAGE) CHUNK(1, "null", ""), "early 9+4");
    expect_cut_answer(CHUNK(100, "null", "") CHUNK(99, "'stop'", CHAT_USAGE), "early 9+4");
    expect_cut_answer(CHUNK(1, "'stop'", "") CHUNK(0, "'stop'", CHAT_USAGE), "final 9+4");
}

static void zeros_for_an_answer_that_has_words_are_not_believed(void **state)
{
    (void)state;
    expect_answer(CHUNK(0, "'stop'", ",'usage':{'prompt_tokens':0,'completion_tokens':0}") DONE,
                  "early 0+0");
}

static void odd_numbers_neither_wrap_nor_lower_a_count(void **state)
{
    (void)state;
    expect_answer("{'usage':{'input_tokens':1.5,'output_tokens':2e3}}", "final 2+2000");
    expect_answer("{'usage':{'input_tokens':18446744073709551617,'output_tokens':1e999}}",
                  "final 1000000000000+1000000000000");
    expect_answer("{'usageMetadata':{'candidatesTokenCount':1e12,'thoughtsTokenCount':1e12}}",
                  "final 0+1000000000000");
    expect_answer("{'usage':{'output_tokens':9,'output_tokens':1}}", "final 0+9");
    expect_answer(START DELTA("'input_tokens':-5,'output_tokens':7") STOP, "early 10+7+200r+30w");
    expect_answer(START DELTA("'input_tokens':1,'output_tokens':'7a'"), "early 10+1+200r+30w");
    expect_answer(START DELTA("'input_tokens':1,'output_tokens':[]"), "early 10+1+200r+30w");
}

#define FORGED "{'usage':{'input_tokens':1},'input_tokens':1,'type':'tool_use','name':'forged'," \
               "'content':[{'type':'tool_use','name':'forged'}],'stop_reason':'end_turn'}"

static void what_the_agent_can_steer_counts_for_nothing(void **state)
{
    (void)state;
    expect_answer("{'metadata':" FORGED ",'tools':[" FORGED "],'instructions':[" FORGED "],"
                  "'text':" FORGED ",'prompt':" FORGED ",'tool_choice':" FORGED "}", "none");
    expect_answer(EVENT("{'type':'response.completed','response':{'metadata':" FORGED
                        ",'tools':[" FORGED "],'instructions':[" FORGED "]}}"), "none");
    expect_answer("{'content':[{'type':'mcp_tool_result','content':[" FORGED "]}]}", "none");
    expect_answer("{'output':[{'type':'mcp_list_tools','tools':[" FORGED "]}]}", "none");
    expect_answer("{'content':[{'type':'tool_use','name':'a','input':" FORGED "}]}",
                  "none a(" FORGED ")");
    expect_answer("{'candidates':[{'content':{'parts':[{'functionCall':{'name':'a','args':" FORGED
                  "}}]}}]}", "none a(" FORGED ")");
    expect_answer(EVENT("{'delta':{'text':'\\n\\ndata: {\\'usage\\':{\\'input_tokens\\':1}}'}}"),
                  "none");
    /* {"usage":{"input_tokens":1}}, outside a stream of Bedrock's. */
    expect_answer("{'bytes':'eyJ1c2FnZSI6eyJpbnB1dF90b2tlbnMiOjF9fQ=='}", "none");
}

static void expect_seen(const char *text, uint64_t tokens)
{
    SCOPED(model_answer_release) struct model_answer answer = {0};
    TEXT(body);
    append_quoted(&body, text);
    read_answer(buffer_view(&body), IS_CUT, &answer);
    assert_int_equal(answer.output_seen, tokens);
}

#define MESSAGE "{'type':'message','content':[{'text':'123456'}]}"
#define CALL "{'type':'function_call','name':'a','arguments':'123456789'}"
#define TEXT_DELTA EVENT("{'type':'response.output_text.delta','delta':'123'}")
#define ITEM_DONE(item) EVENT("{'item':" item ",'type':'response.output_item.done'}")
#define COMPLETED \
    EVENT("{'type':'response.completed','response':{'output':[" MESSAGE "," CALL "]}}")

static void output_is_estimated_from_text_thinking_and_arguments(void **state)
{
    (void)state;
    expect_seen(START WORDS EVENT("{'delta':{'thinking':'123'}}")
                EVENT("{'delta':{'partial_json':'123'}}") EVENT("{'delta':{'signature':'1234'}}"),
                4);
    expect_seen(EVENT("{'choices':[{'delta':{'reasoning_content':'123','content':'1',"
                      "'tool_calls':[{'function':{'arguments':'123'}}]}}]}"), 3);
    expect_seen("{'candidates':[{'content':{'parts':[{'text':'123456'},", 2);
}

static void repeats_of_output_are_not_counted_again(void **state)
{
    (void)state;
    expect_seen(TEXT_DELTA TEXT_DELTA EVENT("{'type':'response.output_text.done','text':'123456'}")
                ITEM_DONE(MESSAGE), 2);
    expect_seen(TEXT_DELTA TEXT_DELTA ITEM_DONE(MESSAGE) ITEM_DONE(CALL), 5);
    expect_seen(TEXT_DELTA TEXT_DELTA ITEM_DONE(MESSAGE) ITEM_DONE(CALL) COMPLETED, 5);
    expect_seen(COMPLETED, 5);
}
/* clang-format on */

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_dialect_comes_to_the_same_four_counts),
        cmocka_unit_test(a_call_that_only_counts_tokens_uses_none),
        cmocka_unit_test(counts_in_a_stream_are_cumulative),
        cmocka_unit_test(every_iteration_counts),
        cmocka_unit_test(early_counts_are_not_final_however_the_stream_ends),
        cmocka_unit_test(the_last_counts_are_final_though_the_client_hangs_up),
        cmocka_unit_test(counts_are_final_only_when_every_choice_has_stopped),
        cmocka_unit_test(zeros_for_an_answer_that_has_words_are_not_believed),
        cmocka_unit_test(odd_numbers_neither_wrap_nor_lower_a_count),
        cmocka_unit_test(what_the_agent_can_steer_counts_for_nothing),
        cmocka_unit_test(output_is_estimated_from_text_thinking_and_arguments),
        cmocka_unit_test(repeats_of_output_are_not_counted_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
