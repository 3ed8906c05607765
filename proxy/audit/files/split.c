/*
 * A busy hour has about a million lines. cJSON allocates for each member, and json_locate.h and
 * json_stream.h take a byte at a time, so each needs seconds for them. This scanner is faster since
 * it decodes nothing and knows only compact JSON with whole numbers. It leaves all else to cJSON.
 */
#include "proxy/audit/files/split.h"

#include <endian.h>
#include <limits.h>
#include <string.h>

#include "tokenizer/base/ascii.h"

enum {
    DEPTH_MAX = 8,
    DIGITS_MAX = 15, /* so that cJSON, which holds a number as a double, reads the same */
};

/* The compiler compares all the bytes of such a block at once, and sets each that matches. */
typedef unsigned char byte_block __attribute__((vector_size(16)));
typedef uint64_t word_block __attribute__((vector_size(16)));

/* What is left of a line. Taking from it fails on anything that this scanner does not know. */
struct split_text {
    const char *at, *end;
};

/* A member's value, or zeros until that is found. */
struct split_values {
    struct slice bytes_up, bytes_down, usage, estimated_tokens;
};

struct audit_amounts audit_amounts_of(const cJSON *record)
{
    struct audit_amounts amounts = {.bytes_up = audit_json_number(record, "bytes_up"),
                                    .bytes_down = audit_json_number(record, "bytes_down")};
    token_sum_add_record(&amounts.tokens, record);
    return amounts;
}

void audit_amounts_add(struct audit_amounts *sum, const struct audit_amounts *more)
{
    sum->bytes_up += more->bytes_up;
    sum->bytes_down += more->bytes_down;
    token_sum_add(&sum->tokens, &more->tokens);
}

/* JSON. */

static inline bool take(struct split_text *text, struct slice word)
{
    if ((size_t)(text->end - text->at) < word.length ||
        memcmp(text->at, word.data, word.length) != 0)
        return false;
    text->at += word.length;
    return true;
}

/* The offset of the first byte of a word that is not 0. There must be one. */
static inline size_t first_mark(uint64_t marks)
{
    return (size_t)__builtin_ctzll(le64toh(marks)) / CHAR_BIT;
}

/* Moves to the next quote, backslash or control character, a block at a time. */
static inline void skip_plain(struct split_text *text)
{
    const char *at = text->at;
    for (byte_block block; (size_t)(text->end - at) >= sizeof block; at += sizeof block) {
        memcpy(&block, at, sizeof block);
        const word_block marks = (word_block)((block == '"') | (block == '\\') | (block < ' '));
        if (marks[0] || marks[1]) {
            text->at =
                at + (marks[0] ? first_mark(marks[0]) : sizeof marks[0] + first_mark(marks[1]));
            return;
        }
    }
    while (at < text->end && *at != '"' && *at != '\\' && (unsigned char)*at >= ' ')
        at++;
    text->at = at;
}

/* Codes from d000 to dfff are left to cJSON, since most are halves of pairs that must match. */
static bool take_escape(struct split_text *text)
{
    if (!take(text, SLICE("\\")) || text->at == text->end)
        return false;
    if (!take(text, SLICE("u")))
        return ascii_is_one_of(*text->at++, "\"\\/bfnrt");
    for (const char *first = text->at; text->at - first < 4; text->at++) {
        if (text->at == text->end || *first == 'd' ||
            !ascii_is_one_of(*text->at, "0123456789abcdef"))
            return false;
    }
    return true;
}

/* With its colon. A name with an escape could be another spelling of one that matters. */
static inline bool take_name(struct split_text *text, struct slice *name)
{
    if (!take(text, SLICE("\"")))
        return false;
    name->data = text->at;
    skip_plain(text);
    name->length = (size_t)(text->at - name->data);
    return take(text, SLICE("\":"));
}

static inline bool take_scalar(struct split_text *text)
{
    if (take(text, SLICE("\""))) {
        do {
            skip_plain(text);
            if (take(text, SLICE("\"")))
                return true;
        } while (take_escape(text));
        return false;
    }
    const char *first = text->at;
    while (text->at < text->end && ascii_is_digit(*text->at))
        text->at++;
    if (text->at > first)
        return text->at - first <= DIGITS_MAX;
    return take(text, SLICE("null")) || take(text, SLICE("true")) || take(text, SLICE("false"));
}

/* An object or an array. */
static bool take_nested(struct split_text *text, unsigned depth)
{
    bool is_object = take(text, SLICE("{"));
    if (depth > DEPTH_MAX || (!is_object && !take(text, SLICE("["))))
        return false;
    const struct slice closing = {is_object ? "}" : "]", 1};
    if (take(text, closing))
        return true;
    do {
        struct slice name;
        if (is_object && !take_name(text, &name))
            return false;
        const char *first = text->at;
        if (!take_scalar(text) && (text->at > first || !take_nested(text, depth + 1)))
            return false;
    } while (take(text, SLICE(",")));
    return take(text, closing);
}

static inline bool take_member(struct split_text *text, struct slice *name, struct slice *value)
{
    if (!take_name(text, name))
        return false;
    value->data = text->at;
    bool is_known = take_scalar(text) || (text->at == value->data && take_nested(text, 1));
    value->length = (size_t)(text->at - value->data);
    return is_known;
}

/* Members. */

#define IS(name, literal) \
    ((name).length == sizeof(literal) - 1 && memcmp((name).data, literal, sizeof(literal) - 1) == 0)

/*
 * No filter or grouping that summaries serve may read these. The list is of what is left out, so
 * that a new member can make sums slower but never wrong.
 */
static inline bool is_left_out(struct slice name)
{
    return IS(name, "id") || IS(name, "time") || IS(name, "client") || IS(name, "path") ||
           IS(name, "protocol") || IS(name, "turn_of") || IS(name, "duration_ms") ||
           IS(name, "detail") || IS(name, "steps") || IS(name, "steps_omitted") ||
           IS(name, "written") || IS(name, "seq") || IS(name, "hash");
}

static inline struct slice *find_amount(struct split_values *values, struct slice name)
{
    if (IS(name, "bytes_up"))
        return &values->bytes_up;
    if (IS(name, "bytes_down"))
        return &values->bytes_down;
    if (IS(name, "estimated_tokens"))
        return &values->estimated_tokens;
    return IS(name, "usage") ? &values->usage : NULL;
}

/* As with audit_json_number, what is missing or no number counts as 0. */
static uint64_t number_of(struct slice value)
{
    uint64_t number = 0;
    return slice_to_number(value, UINT64_MAX, &number) ? number : 0;
}

static bool take_count(struct split_text *text, struct slice before, uint64_t *count)
{
    if (!take(text, before))
        return false;
    const char *first = text->at;
    bool is_known = take_scalar(text);
    *count = number_of((struct slice){first, (size_t)(text->at - first)});
    return is_known;
}

static bool read_usage(struct slice value, struct usage *usage)
{
    struct split_text text = {value.data, value.data + value.length};
    return IS(value, "null") ||
           (take_count(&text, SLICE("{\"input_tokens\":"), &usage->input) &&
            take_count(&text, SLICE(",\"output_tokens\":"), &usage->output) &&
            take_count(&text, SLICE(",\"cache_read_tokens\":"), &usage->cache_read) &&
            take_count(&text, SLICE(",\"cache_write_tokens\":"), &usage->cache_write));
}

/* Appends the members that stay, and not the closing brace. They are copied in runs. */
static bool split_members(struct slice line, struct buffer *key, struct split_values *values)
{
    struct split_text text = {line.data, line.data + line.length};
    struct slice name;
    struct slice value;
    if (!take(&text, SLICE("{")) || !take_member(&text, &name, &value) || !IS(name, "kind"))
        return false;
    const char *run = line.data;
    for (const char *comma = text.at; take(&text, SLICE(",")); comma = text.at) {
        if (!take_member(&text, &name, &value))
            return false;
        if (!is_left_out(name)) {
            struct slice *amount = find_amount(values, name);
            if (!amount)
                continue;
            /* Of two members with one name, cJSON finds the first. */
            if (!amount->data)
                *amount = value;
        }
        if (comma > run)
            buffer_append(key, (struct slice){run, (size_t)(comma - run)});
        run = text.at;
    }
    buffer_append(key, (struct slice){run, (size_t)(text.at - run)});
    return take(&text, SLICE("}")) && text.at == text.end;
}

void audit_split_line(struct slice line, struct buffer *key, struct audit_amounts *amounts)
{
    const size_t start = buffer_length(key);
    struct split_values values = {0};
    struct usage usage = {0};
    if (!line.length || !split_members(line, key, &values) ||
        (values.usage.data && !read_usage(values.usage, &usage))) {
        SCOPED(json_free) cJSON *parsed = cJSON_ParseWithLength(line.data, line.length);
        *amounts = audit_amounts_of(parsed);
        buffer_truncate(key, start);
        buffer_append(key, line);
        return;
    }
    *amounts = (struct audit_amounts){.bytes_up = number_of(values.bytes_up),
                                      .bytes_down = number_of(values.bytes_down)};
    if (values.usage.data) {
        const struct audit_call call = {.usage = &usage,
                                        .estimated_tokens = number_of(values.estimated_tokens)};
        token_sum_add_call(&amounts->tokens, &call);
        /* A filter may ask whether a request was a call to a model. */
        buffer_append(key, SLICE(",\"usage\":null"));
    }
    buffer_append_byte(key, '}');
}
