/* `make bench-matcher`: the leak guard's speed on one core, in CPU time, the best of a few runs. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tokenizer/scan/guard.h"

enum {
    SECRETS_USUAL = 100,
    SECRETS_MANY = 10000,
    BODY_SIZE = 16 << 20,
    READ_SIZE = 64 << 10,
    SMALL_BODY_SIZE = 1024,
    SMALL_ROUNDS = 20000,
    RUNS = 5,
};

static struct secret *secrets[SECRETS_MANY];
static struct matcher_entry entries[SECRETS_MANY];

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
        entries[i] = (struct matcher_entry){.name = "KEY", .value = secrets[i]};
    }
}

static void add_random(struct buffer *body)
{
    buffer_append_byte(body, (char)pick(256));
}

static void add_base64(struct buffer *body)
{
    append_word(body, 64);
}

/* Like source code in a prompt: an escape every 30 bytes or so. */
static void add_json(struct buffer *body)
{
    static const char *const ESCAPES[] = {"\\n", "\\n", "\\n", "\\\"", "\\\"", "\\t", "\\u00e9"};
    append_word(body, 2 + pick(7));
    buffer_append_text(body, pick(5) ? " " : ESCAPES[pick(COUNT_OF(ESCAPES))]);
}

/* Every depth has to be peeled, and hardly a byte is ordinary. */
static void add_escapes(struct buffer *body)
{
    static const char *const ESCAPES[] = {"%", "&", "\\", "%25", "%2525", "\\\\", "&amp;", "\n"};
    buffer_append_text(body, ESCAPES[pick(COUNT_OF(ESCAPES))]);
}

/* Every sample passes the filter, which takes knowing all but one byte of a block. */
static void add_near_miss(struct buffer *body)
{
    buffer_append(body, slice_take(slice_drop(secret_expose(secrets[0]), 4), 15));
    buffer_append_byte(body, '!');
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
    struct job small = {usual, slice_take(all, SMALL_BODY_SIZE), SMALL_ROUNDS};
    printf("%-20s %9.2f GB/s %9.2f GB/s %9.2f us\n", name,
           BODY_SIZE / 1e9 / seconds_for(pass_bodies, (struct job){usual, all, 1}),
           BODY_SIZE / 1e9 / seconds_for(pass_bodies, (struct job){many, all, 1}),
           seconds_for(pass_bodies, small) * 1e6 / SMALL_ROUNDS);
}

int main(void)
{
    make_secrets();
    SCOPED(matcher_free)
    struct matcher *usual = matcher_new(entries, SECRETS_USUAL, MATCHER_SHARED);
    SCOPED(matcher_free) struct matcher *many = matcher_new(entries, SECRETS_MANY, MATCHER_SHARED);
    require(usual && many, "matcher_new");

    printf("%-20s %14s %14s %12s\n", "input", "100 secrets", "10,000 secrets", "1 KiB body");
    report_input("random bytes", add_random, usual, many);
    report_input("base64", add_base64, usual, many);
    report_input("JSON with escapes", add_json, usual, many);
    report_input("nothing but escapes", add_escapes, usual, many);
    report_input("near misses", add_near_miss, usual, many);

    printf("\nindex of 100 secrets     %7.2f ms\n",
           seconds_for(build_shared, (struct job){.count = SECRETS_USUAL}) * 1e3);
    printf("index of 10,000 secrets  %7.2f ms\n",
           seconds_for(build_shared, (struct job){.count = SECRETS_MANY}) * 1e3);
    struct job own = {.body = slice_take(secret_expose(secrets[0]), 12), .count = SMALL_ROUNDS};
    printf("index of one short value %7.2f us\n", seconds_for(build_own, own) * 1e6 / SMALL_ROUNDS);
    return 0;
}
