#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cjson/cJSON.h>
#include <cmocka.h>

#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_stream.h"

#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(1 << 20)
#define PICK(list) ((list)[below(COUNT_OF(list))])

enum {
    ROUNDS = 1500,
    KEEP_ALL = 1 << 20,
};

static unsigned seed = 1;

static size_t below(size_t limit)
{
    return (size_t)rand_r(&seed) % limit;
}

static void add_space(struct buffer *out)
{
    static const char *const spaces[] = {"", "", "", " ", "\n\t", "\r"};
    buffer_append_text(out, PICK(spaces));
}

static void add_string(struct buffer *out, size_t pieces)
{
    static const char *const texts[] = {"a",
                                        "Z_",
                                        "\\\"",
                                        "\\\\",
                                        "\\/",
                                        "\\b\\f",
                                        "\\n\\r\\t",
                                        "\\u0041",
                                        "\\u00e9",
                                        "\\u20AC",
                                        "\\ud83d\\ude00",
                                        "\xc3\xa9",
                                        "{[,:]}",
                                        "\x7f",
                                        "longer than 16 bytes"};
    buffer_append_byte(out, '"');
    while (pieces--)
        buffer_append_text(out, PICK(texts));
    buffer_append_byte(out, '"');
}

static void add_value(struct buffer *out, unsigned depth)
{
    static const char *const words[] = {"true", "false", "null", "0",      "-0",
                                        "120",  "-1.50", "2e3",  "0.1E-2", "9e+1"};
    const size_t kind = below(depth ? 5 : 2);
    add_space(out);
    if (kind == 0) {
        buffer_append_text(out, PICK(words));
    } else if (kind == 1) {
        add_string(out, below(100) ? below(6) : 2000);
    } else {
        buffer_append_byte(out, kind == 2 ? '[' : '{');
        for (size_t left = below(5); left--; buffer_append_text(out, left ? "," : "")) {
            if (kind != 2) {
                add_space(out);
                add_string(out, below(4));
                add_space(out);
                buffer_append_byte(out, ':');
            }
            add_value(out, depth - 1);
        }
        buffer_append_byte(out, kind == 2 ? ']' : '}');
    }
    add_space(out);
}

static void mutate(struct buffer *text)
{
    static const char bytes[] = "\"\\{}[],: \n0-+.eEu/tx\0\x1f\xef";
    char *at = buffer_bytes(text) + below(buffer_length(text));
    if (below(4))
        *at = bytes[below(sizeof bytes - 1)];
    else
        buffer_truncate(text, (size_t)(at - buffer_bytes(text)));
}

/* Each value as `key=text;`, with strings decoded and containers between their brackets. */
struct transcript {
    struct buffer *out;
    bool is_in_string;
};

static void transcribe(void *context, const struct json_event *event)
{
    static const char *const marks[] = {
        [JSON_OBJECT_START] = "{", [JSON_OBJECT_END] = "}", [JSON_ARRAY_START] = "[",
        [JSON_ARRAY_END] = "]",    [JSON_STRING] = ";",     [JSON_PIECE] = "",
        [JSON_NUMBER] = ";",       [JSON_TRUE] = "true;",   [JSON_FALSE] = "false;",
        [JSON_NULL] = "null;",     [JSON_RAW] = "`",        [JSON_DOUBTFUL_KEY] = "?"};
    struct transcript *transcript = context;
    if (event->key.length) {
        assert_false(transcript->is_in_string);
        buffer_append(transcript->out, event->key);
        buffer_append_byte(transcript->out, '=');
    }
    if (event->kind == JSON_NUMBER) {
        TEXT(number);
        buffer_append(&number, event->text);
        buffer_printf(transcript->out, "%g", strtod(buffer_string(&number), NULL));
    } else if (event->kind != JSON_DOUBTFUL_KEY) {
        buffer_append(transcript->out, event->text);
    }
    buffer_append_text(transcript->out, marks[event->kind]);
    transcript->is_in_string = event->kind == JSON_PIECE;
}

static void transcribe_tree(struct buffer *out, const cJSON *value)
{
    if (value->string && value->string[0])
        buffer_printf(out, "%s=", value->string);
    if (cJSON_IsString(value)) {
        buffer_printf(out, "%s;", value->valuestring);
    } else if (cJSON_IsNumber(value)) {
        buffer_printf(out, "%g;", value->valuedouble);
    } else if (cJSON_IsObject(value) || cJSON_IsArray(value)) {
        buffer_append_byte(out, cJSON_IsObject(value) ? '{' : '[');
        for (const cJSON *child = value->child; child; child = child->next)
            transcribe_tree(out, child);
        buffer_append_byte(out, cJSON_IsObject(value) ? '}' : ']');
    } else {
        buffer_printf(out, "%s;",
                      cJSON_IsNull(value)   ? "null"
                      : cJSON_IsTrue(value) ? "true"
                                            : "false");
    }
}

static bool read_text(struct buffer *out, const struct json_node *root, struct slice text,
                      size_t piece_max)
{
    struct budget budget = {.limit = SIZE_MAX};
    struct transcript transcript = {.out = out};
    struct json_stream *stream = json_stream_new(root, transcribe, &transcript, &budget);
    assert_non_null(stream);
    for (size_t size; text.length; text = slice_drop(text, size)) {
        size = 1 + below(piece_max);
        json_stream_feed(stream, slice_take(text, size));
    }
    bool is_valid = json_stream_finish(stream) == JSON_STREAM_COMPLETE;
    json_stream_free(&stream);
    assert_int_equal(budget.used, 0);
    return is_valid;
}

static const size_t piece_sizes[] = {1, 7, 100, 1 << 20};
static const struct json_node values[] = {{JSON_ANY_KEY, 0, values, .keep = KEEP_ALL}, {0}};
static const struct json_node pieces[] = {{JSON_ANY_KEY, 0, pieces, .take = JSON_TAKE_PIECES}, {0}};
static const struct json_node raw = {"", .take = JSON_TAKE_RAW, .keep = KEEP_ALL};
static const struct json_node string_or_raw = {"", .take = JSON_TAKE_TEXT, .keep = KEEP_ALL};
static const struct json_node nothing_inside = {.key = ""};

static void expect(const struct json_node *root, struct slice text, struct slice wanted)
{
    for (size_t i = 0; i < COUNT_OF(piece_sizes); i++) {
        TEXT(found);
        if (!read_text(&found, root, text, piece_sizes[i]) ||
            !slice_equal(buffer_view(&found), wanted))
            fail_msg("%.*s\ngives %s\nnot %.*s", SLICE_ARGS(text), buffer_string(&found),
                     SLICE_ARGS(wanted));
    }
}

static void values_agree_with_cjson(void **state)
{
    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        TEXT(text);
        TEXT(decoded);
        TEXT(copied);
        add_value(&text, 4);
        cJSON *tree = cJSON_Parse(buffer_string(&text));
        assert_non_null(tree);
        transcribe_tree(&decoded, tree);
        buffer_printf(&copied, "%.*s`", SLICE_ARGS(slice_trim_space(buffer_view(&text))));
        expect(values, buffer_view(&text), buffer_view(&decoded));
        expect(pieces, buffer_view(&text), buffer_view(&decoded));
        expect(&raw, buffer_view(&text), buffer_view(&copied));
        expect(&string_or_raw, buffer_view(&text),
               buffer_view(cJSON_IsString(tree) ? &decoded : &copied));
        cJSON_Delete(tree);
    }
}

static void ignore(void *context, struct slice value, bool exact)
{
    (void)context, (void)value, (void)exact;
}

static void the_grammar_is_that_of_json_locate(void **state)
{
    (void)state;
    const struct json_node *const roots[] = {values, pieces, &raw, &string_or_raw, &nothing_inside};
    int valid = 0;
    for (int round = 0; round < 10 * ROUNDS; round++) {
        TEXT(text);
        TEXT(out);
        buffer_append_text(&text, below(10) ? "" : "\xef\xbb\xbf");
        add_value(&text, 2);
        mutate(&text);
        bool is_valid = json_locate(buffer_view(&text), SLICE(""), ignore, NULL);
        if (read_text(&out, PICK(roots), buffer_view(&text), PICK(piece_sizes)) != is_valid)
            fail_msg("%s is %s", buffer_string(&text), is_valid ? "valid" : "invalid");
        valid += is_valid;
    }
    assert_in_range(valid, ROUNDS, 9 * ROUNDS);
}

static void keys_select_and_variants_are_doubted(void **state)
{
    (void)state;
    static const struct json_node keys[] = {
        {"fileUri", 0, keys, .keep = 4, .alias = "file_uri"},
        {"kids", .take = JSON_TAKE_RAW, .keep = 4},
        {0},
    };
    static const char *const rows[][2] = {
        {"{\"x\":{\"kids\":1},\"kid\":2,\"kidss\":3,\"\":4}", "{}"},
        {"{\"file_uri\":\"abcdef\",\"kids\":[1, 2]}", "{file_uri=abcd;kids=[1, `}"},
        {"{\"fileUri\":[[{\"kids\":1}],{\"kids\":2}]}", "{fileUri=[[{kids=1`}]{kids=2`}]}"},
        {"{\"k\\u0069ds\":1,\"kids\":2}", "{kids=1`kids=?kids=2`}"},
        {"{\"fileUri\":1,\"file_uri\":2}", "{fileUri=1;file_uri=?file_uri=2;}"},
        {"{\"FILE-URI\":1}", "{FILE-URI=?FILE-URI=1;}"},
        {"{\"_kids\":1}", "{_kids=?_kids=1`}"},
        {"{\"\\u212aid\\u017f\":1}", "{\u212aid\u017f=?\u212aid\u017f=1`}"},
        {"{\"fileUri\":\"\\ud800a\"}", "{fileUri=\xed\xa0\x80\x61;}"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        expect(keys, slice_of(rows[i][0]), slice_of(rows[i][1]));
    expect(keys, SLICE("{\"kids\\u0000x\":1}"), SLICE("{kids\0x=?kids\0x=1`}"));
}

static bool takes_depth(const struct json_node *root, size_t depth)
{
    TEXT(text);
    TEXT(out);
    for (size_t i = 0; i < depth; i++)
        buffer_append_text(&text, "{\"\":");
    buffer_append_byte(&text, '1');
    for (size_t i = 0; i < depth; i++)
        buffer_append_byte(&text, '}');
    return read_text(&out, root, buffer_view(&text), 100);
}

static void depth_and_memory_are_bounded(void **state)
{
    (void)state;
    assert_true(takes_depth(&nothing_inside, JSON_STREAM_DEPTH_MAX));
    assert_false(takes_depth(&nothing_inside, JSON_STREAM_DEPTH_MAX + 1));
    assert_true(takes_depth(values, JSON_STREAM_SELECTED_MAX));
    assert_false(takes_depth(values, JSON_STREAM_SELECTED_MAX + 1));

    TEXT(out);
    struct budget budget = {.limit = 4};
    struct transcript transcript = {.out = &out};
    struct json_stream *stream = json_stream_new(values, transcribe, &transcript, &budget);
    assert_non_null(stream);
    assert_int_equal(json_stream_feed(stream, SLICE("[\"1234\"]")), JSON_STREAM_COMPLETE);
    json_stream_restart(stream);
    assert_int_equal(json_stream_feed(stream, SLICE("[\"12345\"]")), JSON_STREAM_NO_MEMORY);
    assert_string_equal(buffer_string(&out), "[1234;][");
    json_stream_free(&stream);
    assert_int_equal(budget.used, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_agree_with_cjson),
        cmocka_unit_test(the_grammar_is_that_of_json_locate),
        cmocka_unit_test(keys_select_and_variants_are_doubted),
        cmocka_unit_test(depth_and_memory_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
