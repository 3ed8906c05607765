/*
 * The leak guard's speed on one core, in CPU time, the best of several runs. Standard input is
 * real text, to be sent as JSON.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zlib.h>

#include "tokenizer/base/json_writer.h"
#include "tokenizer/scan/guard.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/swap/placeholder.h"

enum {
    SECRETS_USUAL = 100,
    SECRETS_MANY = 10000,
    BODY_SIZE = 4 << 20,
    READ_SIZE = 64 << 10,
    SMALL_BODY_SIZE = 1024,
    SMALL_ROUNDS = 1000,
    MESSAGE_SIZE = 2000,
    /* A busy machine is slow for seconds on end, so each figure's runs are spread over rounds. */
    ROUNDS = 12,
    RUNS = 2,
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
        entries[i] = (struct matcher_entry){
            .name = "KEY", .value = secrets[i], .placeholder = buffer_view(&placeholders[i])};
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

/* Its speed is that of the compressed bytes. */
static void add_gzip(struct buffer *body)
{
    z_stream stream = {.next_in = (Bytef *)buffer_bytes(&real_text),
                       .avail_in = (uInt)buffer_length(&real_text)};
    require(deflateInit2(&stream, 6, Z_DEFLATED, MAX_WBITS + 16, 8, 0) == Z_OK, "deflateInit2");
    stream.avail_out = BODY_SIZE;
    stream.next_out = (Bytef *)buffer_reserve(body, BODY_SIZE);
    require(stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END, "deflate");
    buffer_commit(body, stream.total_out);
    deflateEnd(&stream);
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

/* Only a closer look tells these from escapes, and it is taken again at every depth. */
static void add_false_escapes(struct buffer *body)
{
    ADD_ONE_OF(body, "&ab;", "&lx;", "&pe;", "&amx;", "\\n", "\\\\n");
}

/* The shortest of the escapes that are read one by one, nested and in no order. */
static void add_rare_escapes(struct buffer *body)
{
    ADD_ONE_OF(body, "&lt;", "&#9;", "\\101", "\\x41", "a\r\n", "\\134x41", "&amp;lt;", "%5cr%5cn");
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
    bool is_request;     /* which is also searched for containers and unregistered credentials */
    bool answers_secret; /* a response that is searched for containers */
};

static void pass_body(const struct job *job, bool whole, struct buffer *output)
{
    struct guard_options options = {.rules.shared = job->matcher,
                                    .mode = GUARD_MASK_INBOUND,
                                    .whole = whole,
                                    .answers_secret = job->answers_secret};
    if (job->is_request) {
        options.mode = GUARD_REFUSE_OUTBOUND;
        options.rules.credentials = CREDENTIALS_REPORTED;
    }
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    require(guard, "guard_new");
    for (struct slice rest = job->body; rest.length;) {
        struct slice piece = slice_take(rest, READ_SIZE);
        rest = slice_drop(rest, piece.length);
        enum guard_status status = GUARD_BUSY;
        for (; status == GUARD_BUSY; buffer_clear(output))
            status = guard_step(guard, &piece, rest.length ? GUARD_FLOWING : GUARD_END, output);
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

/* One figure, and the least time that it has taken. */
struct trial {
    void (*run)(const struct job *);
    struct job job;
    double seconds;
};

static void try_again(struct trial *trial)
{
    for (int i = 0; i < RUNS; i++) {
        double start = cpu_seconds();
        trial->run(&trial->job);
        double spent = cpu_seconds() - start;
        trial->seconds = trial->seconds == 0 || spent < trial->seconds ? spent : trial->seconds;
    }
}

enum column {
    USUAL,
    OPENED,
    REQUEST,
    MANY,
    SMALL_BODY,
    COLUMNS
};

static struct input {
    const char *name;
    void (*add)(struct buffer *);
    struct buffer body;
    struct trial trials[COLUMNS];
} inputs[] = {
    {.name = "random bytes", add_random},
    {.name = "base64", add_base64},
    {.name = "base64 in lines", add_wrapped},
    {.name = "JSON, source code", add_message},
    {.name = "JSON, API records", add_record},
    {.name = "source code in gzip", add_gzip},
    {.name = "worst: nested escapes", add_escapes},
    {.name = "worst: false escapes", add_false_escapes},
    {.name = "worst: rare escapes", add_rare_escapes},
    {.name = "worst: near misses", add_near_miss},
    {.name = "worst: placeholders", add_placeholder_end},
};

static void prepare(struct input *input, const struct matcher *usual, const struct matcher *many)
{
    input->body = BUFFER_UP_TO((size_t)2 * BODY_SIZE);
    while (buffer_length(&input->body) < BODY_SIZE && !input->body.failed)
        input->add(&input->body);
    require(!input->body.failed, "making the input");
    struct slice all = slice_take(buffer_view(&input->body), BODY_SIZE);
    for (size_t i = 0; i < COLUMNS; i++)
        input->trials[i] = (struct trial){pass_bodies, .job = {usual, all, .count = 1}};
    input->trials[OPENED].job.answers_secret = true;
    input->trials[REQUEST].job.is_request = true;
    input->trials[MANY].job.matcher = many;
    input->trials[SMALL_BODY].job.body.length = SMALL_BODY_SIZE;
    input->trials[SMALL_BODY].job.count = SMALL_ROUNDS;
}

static void print_inputs(void)
{
    printf("%-22s %14s %14s %14s %14s %12s\n", "input", "100 secrets", "after a secret",
           "as a request", "10,000 secrets", "1 KiB body");
    for (size_t i = 0; i < COUNT_OF(inputs); i++) {
        printf("%-22s", inputs[i].name);
        for (size_t column = 0; column < SMALL_BODY; column++)
            printf(" %9.2f GB/s", BODY_SIZE / 1e9 / inputs[i].trials[column].seconds);
        printf(" %9.2f us\n", inputs[i].trials[SMALL_BODY].seconds * 1e6 / SMALL_ROUNDS);
    }
}

int main(void)
{
    read_real_text();
    make_secrets();
    SCOPED(matcher_free)
    struct matcher *usual = matcher_new(entries, SECRETS_USUAL, MATCHER_SHARED);
    SCOPED(matcher_free) struct matcher *many = matcher_new(entries, SECRETS_MANY, MATCHER_SHARED);
    require(usual && many, "matcher_new");
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        prepare(&inputs[i], usual, many);
    struct trial head = {scan_heads, .job = {usual, .count = SMALL_ROUNDS}};
    struct trial small = {build_shared, .job.count = SECRETS_USUAL};
    struct trial large = {build_shared, .job.count = SECRETS_MANY};
    struct trial own = {build_own, .job = {.body = slice_take(secret_expose(secrets[0]), 12),
                                           .count = SMALL_ROUNDS}};

    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < COUNT_OF(inputs) * COLUMNS; i++)
            try_again(&inputs[i / COLUMNS].trials[i % COLUMNS]);
        try_again(&head);
        try_again(&small);
        try_again(&large);
        try_again(&own);
    }
    print_inputs();
    printf("\n25 names and values of a head %7.2f us\n", head.seconds * 1e6 / SMALL_ROUNDS);
    printf("index of 100 secrets          %7.2f ms\n", small.seconds * 1e3);
    printf("index of 10,000 secrets       %7.2f ms\n", large.seconds * 1e3);
    printf("index of one short value      %7.2f us\n", own.seconds * 1e6 / SMALL_ROUNDS);
    return 0;
}
