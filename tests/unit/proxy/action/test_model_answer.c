/* The framings of a model's answer: events, AWS's binary stream and a WebSocket's messages. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/support/answers.h"
#include "tokenizer/base/encode.h"

#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(16 << 20)

/* clang-format off */
#define USAGE "'usage':{'input_tokens':9,'output_tokens':4}"

static void events_may_be_written_in_many_ways(void **state)
{
    (void)state;
    static const char *const streams[] = {
        "data:{" USAGE "}\r\rdata:[DONE]\r\r",
        "\xef\xbb\xbf" "data: {\r\ndata\r\ndata: " USAGE "\r\n: a\r\ndata: }\r\n\r\ndata: [DONE]\r\n",
        "\n: {'usage':{'output_tokens':99}}\nid: 1\nevent: a\ndata: {" USAGE "}\ndata: [DONE]\n",
        "data: ping\n\ndata: {'a':\n\ndatum: 1\ndata: {" USAGE "}\n\ndata: [DONE]\n\n",
    };
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        expect_cut_answer(streams[i], "final 9+4");
    expect_cut_answer(EVENT("{" USAGE "}") EVENT("[DON") EVENT("[DONE]]"), "early 9+4");
    expect_answer("data: {" USAGE "}", "final 9+4");
    expect_answer("\r\n \xef\xbb\xbf{" USAGE "}\n", "final 9+4");
    expect_answer("<html>{" USAGE "}", "none");
    expect_answer("", "none");
}

static void an_event_that_cannot_be_read_may_have_held_more(void **state)
{
    (void)state;
    expect_answer(EVENT("{" USAGE "}") EVENT("{'delta':?}") EVENT("[DONE]"), "early 9+4");
}

static void speech_is_not_searched_for_counts(void **state)
{
    (void)state;
    SCOPED(model_answer_release) struct model_answer answer = {0};
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new(SLICE("Audio/pcm"), false, NULL, &answer);
    model_reader_feed(reader, SLICE("{\"usage\":{\"input_tokens\":1}}"));
    model_reader_finish(reader);
    assert_false(answer.has_usage);
}

static void a_long_event_needs_no_memory_and_counts_before_it_ends(void **state)
{
    (void)state;
    char text[3000];
    memset(text, 'a', sizeof text);
    struct budget nothing = {0};
    SCOPED(model_answer_release) struct model_answer answer = {0};
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new(SLICE(""), true, &nothing, &answer);
    model_reader_feed(reader, SLICE("data: {\"delta\":\""));
    for (int i = 0; i < 2000; i++)
        model_reader_feed(reader, (struct slice){text, sizeof text});
    assert_in_range(answer.output_seen, 1998000, 2000000);
    model_reader_feed(reader, SLICE("\",\"usage\":{\"output_tokens\":7}}\n\n"));
    assert_int_equal(answer.output_seen, 2000000);
    assert_int_equal(answer.usage.output, 7);
}

static void append_length(struct buffer *out, size_t length)
{
    for (int shift = 24; shift >= 0; shift -= 8)
        buffer_append_byte(out, (char)(length >> shift));
}

static void append_aws_event(struct buffer *out, const char *json)
{
    const struct slice headers = SLICE("\x0b:event-type\x07\x00\x02{[");
    append_length(out, 16 + headers.length + strlen(json));
    append_length(out, headers.length);
    buffer_append_text(out, "sum1");
    buffer_append(out, headers);
    append_quoted(out, json);
    buffer_append_text(out, "sum2");
}

static void append_wrapped(struct buffer *out, const char *json)
{
    TEXT(inner);
    TEXT(wrapper);
    append_quoted(&inner, json);
    buffer_append_text(&wrapper, "{'bytes':'");
    base64_encode(&wrapper, buffer_view(&inner));
    buffer_append_text(&wrapper, "','p':'abc'}");
    append_aws_event(out, buffer_string(&wrapper));
}

static void converse_streams_in_binary(void **state)
{
    (void)state;
    TEXT(body);
    append_aws_event(&body, "");
    append_aws_event(&body, "{'start':{'toolUse':{'name':'a'}},'contentBlockIndex':1}");
    append_aws_event(&body, "{'delta':{'toolUse':{'input':'[1'}},'contentBlockIndex':1}");
    append_aws_event(&body, "{'contentBlockIndex':1,'delta':{'toolUse':{'input':']'}}}");
    append_aws_event(&body, "{'stopReason':'tool_use'}");
    expect_bytes(buffer_view(&body), ENDS_WELL, "none a([1])");
    append_aws_event(&body, "{'usage':{'inputTokens':9,'outputTokens':4,'cacheWriteInputTokens':2}}");
    expect_bytes(buffer_view(&body), IS_CUT, "final 9+4+2w a([1])");
}

static void invoke_wraps_each_event_in_base64(void **state)
{
    (void)state;
    TEXT(long_event);
    buffer_printf(&long_event, "{'contentBlockDelta':{%5000s'delta':{'toolUse':{'input':'[1]'}},"
                               "'contentBlockIndex':1}}", "");
    TEXT(body);
    append_wrapped(&body, "{'type':'message_start','message':{'usage':{'input_tokens':9}}}");
    append_wrapped(&body, "{'index':1,'content_block':{'type':'tool_use','name':'a'}}");
    append_wrapped(&body, buffer_string(&long_event));
    append_wrapped(&body, "{'bytes':'eyJ1c2FnZSI6eyJpbnB1dF90b2tlbnMiOjF9fQ=='}");
    append_aws_event(&body, "{'bytes':'?'}");
    expect_bytes(buffer_view(&body), ENDS_WELL, "early 9+0 a([1])");
    append_wrapped(&body, "{'amazon-bedrock-invocationMetrics':"
                          "{'inputTokenCount':9,'outputTokenCount':4}}");
    expect_bytes(buffer_view(&body), IS_CUT, "final 9+4 a([1])");
}

static void lengths_that_do_not_fit_end_the_reading(void **state)
{
    (void)state;
    static const size_t lengths[][2] = {{15, 0}, {20, 5}, {20, UINT32_MAX}};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        TEXT(body);
        append_aws_event(&body, "{" USAGE "}");
        append_length(&body, lengths[i][0]);
        append_length(&body, lengths[i][1]);
        buffer_append_text(&body, "sum1");
        append_aws_event(&body, "{'usage':{'output_tokens':99}}");
        expect_bytes(buffer_view(&body), ENDS_WELL, "early 9+4");
    }
}

static struct model_event give(struct model_reader *reader, const char *json)
{
    TEXT(message);
    append_quoted(&message, json);
    for (struct slice rest = buffer_view(&message); rest.length; rest = slice_drop(rest, 3))
        model_reader_feed(reader, slice_take(rest, 3));
    return model_reader_end_message(reader);
}

static void a_message_says_what_it_is_and_whose(void **state)
{
    (void)state;
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new_for_messages(false, NULL);
    struct model_event event = give(reader, "{'stream_id':'a','type':'response.created'}");
    assert_int_equal(event.kind, MODEL_EVENT_STARTED);
    assert_int_equal(event.stream_hash, slice_hash(SLICE("a")));
    assert_int_equal(give(reader, "").kind, MODEL_EVENT_OTHER);
    assert_int_equal(give(reader, "{'item':{'type':'error'").kind, MODEL_EVENT_OTHER);
    event = give(reader, "{'type':'error','status':429,'stream_id':null}");
    assert_int_equal(event.kind, MODEL_EVENT_ERROR);
    assert_int_equal(event.status, 429);
    assert_int_equal(event.stream_hash, 0);
    assert_int_equal(give(reader, "{'type':'response.failed'}").kind, MODEL_EVENT_ENDED);
}

static void turns_that_interleave_are_kept_apart(void **state)
{
    (void)state;
    static const char *const messages[] = {
        "{'type':'response.created'}",
        "{'item':{'type':'function_call','name':'b'}}",
        "{'item':{'type':'function_call','name':'a'}}",
        "{'type':'response.function_call_arguments.delta','delta':'y'}",
        "{'type':'response.function_call_arguments.delta','delta':'x'}",
        ("{'type':'response.completed','response':{" USAGE "}}"),
    };
    static const char *const wanted[] = {"none a(x)", "final 9+4 b(y)"};
    struct model_answer answers[2] = {0};
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new_for_messages(true, NULL);
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        give(reader, messages[i]);
        model_reader_apply(reader, &answers[i % 2]);
    }
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        TEXT(text);
        describe_answer(&text, &answers[i]);
        assert_string_equal(buffer_string(&text), wanted[i]);
        model_answer_release(&answers[i]);
    }
}
/* clang-format on */

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_may_be_written_in_many_ways),
        cmocka_unit_test(an_event_that_cannot_be_read_may_have_held_more),
        cmocka_unit_test(speech_is_not_searched_for_counts),
        cmocka_unit_test(a_long_event_needs_no_memory_and_counts_before_it_ends),
        cmocka_unit_test(converse_streams_in_binary),
        cmocka_unit_test(invoke_wraps_each_event_in_base64),
        cmocka_unit_test(lengths_that_do_not_fit_end_the_reading),
        cmocka_unit_test(a_message_says_what_it_is_and_whose),
        cmocka_unit_test(turns_that_interleave_are_kept_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
