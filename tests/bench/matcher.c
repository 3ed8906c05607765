/*
 * The leak guard's speed on one core, in CPU time, the best of several runs. Standard input is
 * real text, to be sent as JSON. An argument picks the inputs whose names hold it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tokenizer/base/json_text.h"
#include "tokenizer/placeholder.h"
#include "tokenizer/scan/credential.h"
#include "tokenizer/scan/guard.h"

enum {
    SECRETS_USUAL = 100,
    SECRETS_MANY = 10000,
    BODY_SIZE = 4 << 20,
    READ_SIZE = 64 << 10,
    SMALL_BODY_SIZE = 1024,
    SMALL_ROUNDS = 4000,
    MESSAGE_SIZE = 2000,
    RUNS = 15,
};

static struct secret *secrets[SECRETS_MANY];
static struct buffer placeholders[SECRETS_MANY];
static struct matcher_entry entries[SECRETS_MANY];
static struct buffer real_text = {.limit = BODY_SIZE};

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    (void)fprintf(stderr, "bench: %s failed\n", what);
    abort();
}

static size_t pick(size_t bound)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % bound;
}

static void append_word(struct buffer *out, size_t length)
{
    static const char ALNUM[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    for (size_t i = 0; i < length; i++)
        buffer_append_byte(out, ALNUM[pick(sizeof ALNUM - 1)]);
}

static void make_secrets(void)
{
    static const struct {
        const char *prefix;
        size_t length;
    } SHAPES[] = {{"ghp_", 36}, {"sk-ant-api03-", 95}, {"AIza", 35}, {"sk-", 48}, {"", 40}};
    for (size_t i = 0; i < SECRETS_MANY; i++) {
        SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(SECRET_LENGTH_MAX);
        buffer_append_text(&value, SHAPES[i % COUNT_OF(SHAPES)].prefix);
        append_word(&value, SHAPES[i % COUNT_OF(SHAPES)].length);
        secrets[i] = secret_new(buffer_view(&value));
        require(secrets[i], "secret_new");
        placeholders[i] = BUFFER_UP_TO(PLACEHOLDER_LENGTH_MAX);
        require(placeholder_make(secrets[i], &placeholders[i]), "placeholder_make");
        entries[i] = (struct matcher_entry){"KEY", secrets[i], buffer_view(&placeholders[i])};
    }
}

static void read_real_text(void)
{
    for (int c; buffer_length(&real_text) < BODY_SIZE && (c = getchar()) != EOF;)
        buffer_append_byte(&real_text, (char)c);
    require(buffer_length(&real_text) > MESSAGE_SIZE, "reading text from standard input");
}

static void add_random(struct buffer *body)
{
    buffer_append_byte(body, (char)pick(256));
}

static void add_base64(struct buffer *body)
{
    append_word(body, 64);
}

static void add_wrapped(struct buffer *body)
{
    append_word(body, 76);
    buffer_append_text(body, "\r\n");
}

/* What an agent sends to a model. Source code has an escape every 30 bytes or so. */
static void add_message(struct buffer *body)
{
    struct slice text = buffer_view(&real_text);
    buffer_append_text(body, "{\"type\":\"tool_result\",\"tool_use_id\":\"toolu_");
    append_word(body, 24);
    buffer_append_text(body, "\",\"content\":");
    json_append_string(body, slice_take(slice_drop(text, pick(text.length)), MESSAGE_SIZE));
    buffer_append_text(body, "},");
}

/* What a forge's API answers: few spaces, many URLs, and every slash escaped. */
static void add_record(struct buffer *body)
{
    buffer_printf(body, "{\"id\":%zu,\"node_id\":\"", pick(1 << 30));
    append_word(body, 20);
    buffer_append_text(body, "\",\"html_url\":\"https:\\/\\/example.com\\/");
    append_word(body, 4 + pick(12));
    buffer_printf(body,
                  "\\/issues\\/%zu\",\"state\":\"open\",\"locked\":false,\"title\":", pick(9999));
    struct slice text = buffer_view(&real_text);
    json_append_string(body, slice_take(slice_drop(text, pick(text.length)), 20 + pick(60)));
    buffer_append_text(body, ",\"created_at\":\"2024-05-17T09:30:00Z\"},");
}

#define ADD_ONE_OF(body, ...)                                     \
    do {                                                          \
        static const char *const PIECES[] = {__VA_ARGS__};        \
        buffer_append_text(body, PIECES[pick(COUNT_OF(PIECES))]); \
    } while (0)

/* Every depth has to be peeled, and hardly a byte is ordinary. */
static void add_escapes(struct buffer *body)
{
    ADD_ONE_OF(body, "%", "&", "\\", "%25", "%2525", "\\\\", "&amp;", "\n");
}

/* These look like escapes until their last byte, so they are read again at every depth. */
static void add_false_escapes(struct buffer *body)
{
    ADD_ONE_OF(body, "&#11", "&#x1", "\\u11", "\\18a", "&amp", "&lta", "\\n", "\\\\n");
}

/* Every sample passes the filter, which takes knowing all but one byte of a block. */
static void add_near_miss(struct buffer *body)
{
    buffer_append(body, slice_take(slice_drop(secret_expose(secrets[0]), 4), 15));
    buffer_append_byte(body, '-');
}

/* An agent does know its placeholder. The escape has each copy searched at every depth. */
static void add_placeholder_end(struct buffer *body)
{
    struct slice placeholder = entries[0].placeholder;
    buffer_append(body, slice_drop(placeholder, placeholder.length - 16));
    if (pick(8) == 0)
        buffer_append_text(body, "%252541");
}

struct job {
    const struct matcher *matcher;
    struct slice body;
    size_t count;
};

static void pass_body(const struct job *job, bool whole, struct buffer *output)
{
    struct guard_options options = {.rules.shared = job->matcher, .whole = whole};
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    require(guard, "guard_new");
    for (struct slice rest = job->body; rest.length; buffer_clear(output)) {
        struct slice piece = slice_take(rest, READ_SIZE);
        rest = slice_drop(rest, piece.length);
        enum guard_status status =
            guard_step(guard, &piece, rest.length ? GUARD_FLOWING : GUARD_END, output);
        require(status == (rest.length ? GUARD_HUNGRY : GUARD_DONE), "guard_step");
    }
}

static void pass_bodies(const struct job *job)
{
    SCOPED(buffer_release) struct buffer output = BUFFER_UP_TO(GUARD_OUTPUT_MAX);
    for (size_t i = 0; i < job->count; i++)
        pass_body(job, job->body.length <= GUARD_WHOLE_MAX, &output);
}

static void scan_heads(const struct job *job)
{
    static const struct slice HEAD[] = {
#define P(text) {text, sizeof(text) - 1}
        P("/v1/messages?beta=true"),
        P("Host"),
        P("api.example.com"),
        P("User-Agent"),
        P("example-sdk/1.42.0 (Linux; x86_64) Python/3.12.3"),
        P("Accept"),
        P("application/json"),
        P("Accept-Encoding"),
        P("gzip, deflate, br"),
        P("Content-Type"),
        P("application/json"),
        P("Content-Length"),
        P("18342"),
        P("X-Request-Id"),
        P("0b9c7a52-4c1e-4f0a-9d55-7e1b2a6c3f48"),
        P("Date"),
        P("Fri, 17 May 2024 09:30:00 GMT"),
        P("Cache-Control"),
        P("no-cache, no-store, must-revalidate"),
        P("Strict-Transport-Security"),
        P("max-age=31536000; includeSubDomains"),
        P("Server"),
        P("nginx"),
        P("Vary"),
        P("Origin"),
#undef P
    };
    const struct scan_rules rules = {.shared = job->matcher};
    for (size_t i = 0; i < job->count; i++) {
        for (size_t field = 0; field < COUNT_OF(HEAD); field++)
            require(scan_text(&rules, HEAD[field]) == SCAN_CLEAN, "scan_text");
    }
}

static void seek_credentials(const struct job *job)
{
    const struct scan_rules rules = {.shared = job->matcher, .credentials = CREDENTIALS_REFUSED};
    for (size_t i = 0; i < job->count; i++)
        require(!credential_refuses(&rules, (struct credential_window){.text = job->body}),
                "credential_refuses");
}

static void build_shared(const struct job *job)
{
    SCOPED(matcher_free) struct matcher *matcher = matcher_new(entries, job->count, MATCHER_SHARED);
    require(matcher, "matcher_new");
}

static void build_own(const struct job *job)
{
    SCOPED(secret_free) struct secret *value = secret_new(job->body);
    require(value, "secret_new");
    struct matcher_entry entry = {.name = "KEY", .value = value};
    for (size_t i = 0; i < job->count; i++) {
        SCOPED(matcher_free) struct matcher *matcher = matcher_new(&entry, 1, MATCHER_OWN);
        require(matcher, "matcher_new");
    }
}

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double seconds_for(void (*run)(const struct job *), struct job job)
{
    double best = 0;
    for (int i = 0; i < RUNS; i++) {
        double start = cpu_seconds();
        run(&job);
        double spent = cpu_seconds() - start;
        best = i == 0 || spent < best ? spent : best;
    }
    return best;
}

static void report_input(const char *name, void (*add)(struct buffer *),
                         const struct matcher *usual, const struct matcher *many)
{
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO((size_t)2 * BODY_SIZE);
    while (buffer_length(&body) < BODY_SIZE && !body.failed)
        add(&body);
    require(!body.failed, "making the input");
    struct slice all = slice_take(buffer_view(&body), BODY_SIZE);
    struct job reads = {usual, slice_take(all, READ_SIZE), BODY_SIZE / READ_SIZE};
    struct job small = {usual, slice_take(all, SMALL_BODY_SIZE), SMALL_ROUNDS};
    printf("%-22s %9.2f GB/s %9.2f GB/s %9.2f us %9.2f GB/s\n", name,
           BODY_SIZE / 1e9 / seconds_for(pass_bodies, (struct job){usual, all, 1}),
           BODY_SIZE / 1e9 / seconds_for(pass_bodies, (struct job){many, all, 1}),
           seconds_for(pass_bodies, small) * 1e6 / SMALL_ROUNDS,
           BODY_SIZE / 1e9 / seconds_for(seek_credentials, reads));
}

static void report_rest(const struct matcher *usual)
{
    printf("\n25 names and values of a head %7.2f us\n",
           seconds_for(scan_heads, (struct job){usual, .count = SMALL_ROUNDS}) * 1e6 /
               SMALL_ROUNDS);
    printf("index of 100 secrets          %7.2f ms\n",
           seconds_for(build_shared, (struct job){.count = SECRETS_USUAL}) * 1e3);
    printf("index of 10,000 secrets       %7.2f ms\n",
           seconds_for(build_shared, (struct job){.count = SECRETS_MANY}) * 1e3);
    struct job own = {.body = slice_take(secret_expose(secrets[0]), 12), .count = SMALL_ROUNDS};
    printf("index of one short value      %7.2f us\n",
           seconds_for(build_own, own) * 1e6 / SMALL_ROUNDS);
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*add)(struct buffer *);
    } INPUTS[] = {
        {"random bytes", add_random},
        {"base64", add_base64},
        {"base64 in lines", add_wrapped},
        {"JSON, source code", add_message},
        {"JSON, API records", add_record},
        {"worst: nested escapes", add_escapes},
        {"worst: false escapes", add_false_escapes},
        {"worst: near misses", add_near_miss},
        {"worst: placeholders", add_placeholder_end},
    };
    const char *wanted = count > 1 ? arguments[1] : "";
    read_real_text();
    make_secrets();
    SCOPED(matcher_free)
    struct matcher *usual = matcher_new(entries, SECRETS_USUAL, MATCHER_SHARED);
    SCOPED(matcher_free) struct matcher *many = matcher_new(entries, SECRETS_MANY, MATCHER_SHARED);
    require(usual && many, "matcher_new");

    printf("%-22s %14s %14s %12s %14s\n", "input", "100 secrets", "10,000 secrets", "1 KiB body",
           "shapes alone");
    for (size_t i = 0; i < COUNT_OF(INPUTS); i++) {
        if (strstr(INPUTS[i].name, wanted))
            report_input(INPUTS[i].name, INPUTS[i].add, usual, many);
    }
    if (strstr("heads and indexes", wanted))
        report_rest(usual);
    return 0;
}
