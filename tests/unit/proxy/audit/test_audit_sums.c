/*
 * Sums from summaries, with a cache and without, must equal those from the reader. The logs are
 * made up here line by line, so that a seed always gives the same times, files and damage.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#include <cmocka.h>

#include "proxy/audit/files/summary.h"
#include "proxy/audit/files/sums.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "tests/unit/support/home.h"

enum {
    SEEDS = 3,
    CHAINS = 3,
    STEPS = 400,
    QUERIES = 50,
    OPEN_MAX = 12,
    MINUTE_MS = 60 * 1000,
    HOUR_MS = 60 * MINUTE_MS,
    TEXT_MAX = 64 << 20,
};

#define PICK(array) ((array)[below(COUNT_OF(array))])
#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(TEXT_MAX)

static const int64_t START_MS = 1767225600000;
static const char RUN[] = "01kgb0f3rv8m2q7x5d9c4n6t1w";
static const struct audit_grouping BY_AGENT = {{AUDIT_FIELD_AGENT}, .field_count = 1};

static struct home *home;
static struct error error;
static uint64_t seed;
static int64_t wall_ms;
static size_t bytes_read;

/* These three take the places of the real ones. */

int fdatasync(int fildes)
{
    (void)fildes;
    return 0;
}

int64_t clock_wall_ms(void)
{
    return wall_ms;
}

int64_t clock_steady_ms(void)
{
    return 0;
}

static size_t below(size_t bound)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % bound;
}

/* Writing. */

static struct chain {
    struct audit_name name;
    struct audit_head head;
    struct buffer file, body;
    EVP_MD_CTX *hasher;
    int64_t now_ms;
    char open[OPEN_MAX][AUDIT_ID_SIZE];
} chain;

static void write_body(void)
{
    char written[AUDIT_TIME_SIZE];
    char signature[AUDIT_SIGNATURE_DIGITS + 1] = "";
    audit_stamp_time(chain.now_ms, written);
    if (audit_kind_is_signed(audit_kind_of(buffer_view(&chain.body))))
        memset(signature, '0', AUDIT_SIGNATURE_DIGITS);
    assert_true(audit_line_chain(&chain.file, chain.hasher, buffer_view(&chain.body), written,
                                 &chain.head));
    audit_line_end(&chain.file, signature);
    buffer_clear(&chain.body);
}

static void start_file(bool after_crash)
{
    const struct audit_header header = {++chain.name.number, after_crash, chain.head, false};
    buffer_clear(&chain.file);
    audit_body_header(&chain.body, chain.name.chain, "", &header);
    write_body();
}

static void start_chain(size_t number)
{
    chain = (struct chain){.head = audit_head_origin(),
                           .file = BUFFER_UP_TO(TEXT_MAX),
                           .body = AUDIT_BODY_BUFFER,
                           .hasher = audit_hasher_new(&error),
                           .now_ms = START_MS};
    (void)snprintf(chain.name.chain, sizeof chain.name.chain, "%012x", (unsigned)number);
    start_file(false);
}

static void release_chain(void)
{
    buffer_release(&chain.file);
    buffer_release(&chain.body);
    EVP_MD_CTX_free(chain.hasher);
}

static const char *path_of(enum audit_form form)
{
    static char paths[AUDIT_FORM_COUNT][PATH_MAX];
    assert_true(audit_path(home_audit_path(home), &chain.name, form, paths[form], &error));
    return paths[form];
}

static int open_file(enum audit_form form)
{
    int fd = open(path_of(form), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_true(fd >= 0);
    return fd;
}

/* An existing file keeps its inode. */
static void save_file(enum audit_form form)
{
    SCOPED(file_close) int plain = open_file(AUDIT_FORM_PLAIN);
    const struct slice text = buffer_view(&chain.file);
    assert_true(file_write(plain, text));
    if (form == AUDIT_FORM_ZSTD) {
        SCOPED(file_close) int packed = open_file(form);
        assert_true(lseek(plain, 0, SEEK_SET) == 0 && audit_archive_write(plain, packed, &error));
    } else if (form == AUDIT_FORM_GZIP) {
        gzFile packed = gzdopen(open_file(form), "w1");
        assert_true(gzfwrite(text.data, text.length, 1, packed) == 1 && gzclose(packed) == Z_OK);
    }
    assert_true(form == AUDIT_FORM_PLAIN || unlink(path_of(AUDIT_FORM_PLAIN)) == 0);
}

static void save_span(void)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    struct audit_indexer indexer = {.name = chain.name};
    assert_int_equal(audit_indexer_read(&indexer, &source, UINT64_MAX, &error), AUDIT_READ_END);
    const struct audit_entry entry = {chain.name, .head = chain.head, .span = indexer.span};
    assert_true(audit_catalog_save(home, &entry, &error));
}

/* One in twelve is left out, as if it had been pruned, and some have no span yet. */
static void finish_file(void)
{
    static const enum audit_form FORMS[] = {AUDIT_FORM_PLAIN, AUDIT_FORM_PLAIN, AUDIT_FORM_ZSTD,
                                            AUDIT_FORM_GZIP};
    const bool is_large = buffer_length(&chain.file) > AUDIT_SEGMENT_SIZE / 2;
    if (!is_large && !below(12))
        return;
    save_file(is_large ? AUDIT_FORM_PLAIN : PICK(FORMS));
    if (below(4))
        save_span();
}

/* Lines of a kind that no release knows fill the file to just short of its segment's end. */
static void pad_segment(void)
{
    for (size_t room; (room = AUDIT_SEGMENT_SIZE - buffer_length(&chain.file)) > 4096;) {
        buffer_printf(&chain.body, "{\"kind\":\"padding\",\"text\":\"%*s\"",
                      (int)(room > 200000 ? 100000 : room / 2), "");
        write_body();
    }
}

/* Few values are common, so that rows hold several requests. */
static size_t rarely(size_t bound)
{
    return below(4) ? 0 : below(bound);
}

static void make_request(void (*make)(struct buffer *, const struct audit_request *),
                         const char *id, int64_t time_ms)
{
    static const char *const AGENTS[] = {"ann", "bob", "q\"uo\\te\n\x01\xff\xf3\xa0\x80\x81", NULL};
    static const char *const SECRETS[] = {"KEY", "TOKEN"};
    static const char *const ACTIONS[] = {"model:big", "push:main", "push:\"],\"usage\":{"};
    static const char *const PATHS[] = {"/a", "/b/KEY/bob", "/\",\"agent\":\"bob\\", "/\\\\\x7f"};
    static const struct destination HOSTS[] = {{SCHEME_HTTPS, {.name = "a.test"}, 443},
                                               {SCHEME_HTTP, {.name = "b.test"}, 8080}};
    static const unsigned STATUSES[] = {200, 403, 404, 0};
    static const struct audit_finding FINDING = {"secret", "TOKEN", "body", "plain"};
    const struct usage usage = {below(900), below(90), below(9000), below(9)};
    const struct audit_step step = {SLICE("Bash"), SLICE("{\"bytes_up\":7,\"a\":[\"\\\"\"]}"),
                                    false};
    const struct audit_call call = {below(3) ? &usage : NULL, rarely(500), &step, below(2), 0};
    const struct audit_request request = {
        .id = id,
        .time_ms = time_ms,
        .agent = AGENTS[rarely(COUNT_OF(AGENTS))],
        .method = rarely(2) ? SLICE("GET") : SLICE("POST"),
        .destination = &HOSTS[rarely(COUNT_OF(HOSTS))],
        .path = slice_of(PICK(PATHS)),
        .rule = rarely(2) ? "rule" : NULL,
        .secrets = SECRETS,
        .secret_count = rarely(COUNT_OF(SECRETS) + 1),
        .actions = ACTIONS,
        .action_count = rarely(COUNT_OF(ACTIONS) + 1),
        .verdict = (enum verdict)(VERDICT_ALLOWED + rarely(3)),
        .reason = rarely(2) ? REASON_SECRET_LEAK : REASON_NONE,
        .detail = rarely(2) ? "refused" : NULL,
        .status = STATUSES[rarely(COUNT_OF(STATUSES))],
        .findings = &FINDING,
        .finding_count = rarely(2),
        .bytes_up = below(1000),
        .bytes_down = below(100000),
        .call = below(4) ? NULL : &call,
        .run = rarely(2) ? RUN : NULL,
    };
    make(&chain.body, &request);
}

/* A request may have waited before it is recorded. */
static void write_request(void (*make)(struct buffer *, const struct audit_request *),
                          char id[static AUDIT_ID_SIZE])
{
    const int64_t time_ms = chain.now_ms - (int64_t)rarely(MINUTE_MS);
    audit_stamp_id(time_ms, id);
    make_request(make, id, time_ms);
    if (make == audit_record_request && !below(4))
        buffer_append_text(&chain.body,
                           ",\"count\":9,\"reasons\":{\"secret_leak\":2,\"host_not_allowed\":4}");
    write_body();
}

static void end_request(char *id)
{
    if (*id) {
        make_request(audit_record_end, id, 0);
        write_body();
    }
    *id = '\0';
}

static void record_release(struct buffer *body, const struct audit_request *request)
{
    struct audit_request released = *request;
    released.hold = AUDIT_RELEASED;
    audit_record_begin(body, &released);
}

static void write_other(void)
{
    struct audit_run run = {.agent = "ann", .actor = "ann"};
    memcpy(run.id, RUN, sizeof RUN);
    audit_record_run_end(&chain.body, &run, chain.now_ms);
    write_body();
    audit_record_change(&chain.body, &(struct audit_change){"add", "agent", "ann", NULL, "ann"},
                        chain.now_ms);
    write_body();
    audit_record_gap(&chain.body, 3, chain.now_ms);
    write_body();
}

/* Some of these spoil the last line, and some only spell it as the writer would not. */
static void damage(void)
{
    static const char *const ENDINGS[] = {
        "\n",
        ",}\n",
        " }\n",
        "}\nnonsense\n",
        "}\n{\"kind\":\"begin\"}\n",
        ",\"detail\":\"\\x\"}\n",
        ",\"steps\":[{]}}\n",
        ",\"bytes_up\":5}\n",
        ",\"extra\":-1.5}\n",
    };
    buffer_truncate(&chain.file, buffer_length(&chain.file) - strlen("}\n"));
    buffer_append_text(&chain.file, PICK(ENDINGS));
}

/* The requests that were open stay so here, since an end after this must count for nothing. */
static void restart(void)
{
    if (below(2)) {
        (void)audit_body_start(&chain.body, AUDIT_KIND_CLOSE);
        write_body();
        return;
    }
    buffer_append_text(&chain.file, "{\"kind\":\"begin\",\"id\":\"torn");
    finish_file();
    start_file(true);
}

static void write_chain(size_t number, bool has_damage, bool has_two_segments)
{
    start_chain(number);
    for (size_t step = 0; step < STEPS; step++) {
        char *open = chain.open[below(8) ? below(3) : below(OPEN_MAX)];
        chain.now_ms += (int64_t)below(4) * 1000 + (int64_t)rarely(1000);
        if (has_two_segments && step == STEPS / 2)
            pad_segment();
        const size_t choice = below(100);
        if (choice < 10 && *open) {
            make_request(record_release, open, 0);
            write_body();
        } else if (choice < 70) {
            end_request(open);
            write_request(audit_record_begin, open);
        } else if (choice < 90) {
            write_request(audit_record_request, (char[AUDIT_ID_SIZE]){0});
        } else if (choice < 93) {
            write_other();
        } else if (choice < 94) {
            *open = '\0'; /* its end is lost */
        } else if (choice < 95) {
            restart();
        } else if (choice < 98) {
            finish_file();
            chain.now_ms -= (int64_t)rarely(3 * MINUTE_MS);
            start_file(false);
        }
        if (choice < 93 && has_damage && !below(10))
            damage();
    }
    save_file(AUDIT_FORM_PLAIN);
    release_chain();
}

/* Asking. */

static int64_t make_time(void)
{
    const int64_t unit_ms = PICK(((int64_t[]){1, 1000, MINUTE_MS}));
    return START_MS + (int64_t)below(12 * MINUTE_MS) / unit_ms * unit_ms;
}

static struct audit_query make_query(void)
{
    static const char *const FILTERS[][2] = {
        {"agent", "ann"},          {"agent", "bob"},
        {"secret", "KEY"},         {"secret", "TOKEN"},
        {"verdict", "refused"},    {"verdict", "incomplete"},
        {"reason", "secret_leak"}, {"reason", "host_not_allowed"},
        {"method", "get"},         {"status", "4xx"},
        {"host", "a.test"},        {"host", "http://*:8080"},
        {"host", "a.test/b/**"},   {"action", "push:*"},
        {"actor", "ann"},          {"name", "ann"},
    };
    struct audit_query query = {.only_steps = !below(8)};
    for (size_t count = below(3); count; count--) {
        const char *const *filter = PICK(FILTERS);
        assert_true(audit_query_set(&query, filter[0], filter[1], &error));
    }
    if (!below(8))
        memcpy(query.run, RUN, sizeof RUN);
    query.since_ms = below(3) ? make_time() : 0;
    query.until_ms = below(2) ? make_time() : 0;
    if (query.until_ms < query.since_ms)
        query.until_ms = 0;
    return query;
}

static struct audit_grouping make_grouping(void)
{
    static const int64_t BUCKETS_MS[] = {0, 0, MINUTE_MS, 5 * MINUTE_MS, 1000, 90 * 1000};
    struct audit_grouping grouping = {.bucket_ms = PICK(BUCKETS_MS)};
    for (size_t count = below(AUDIT_GROUP_FIELDS_MAX + 1); count; count--) {
        const char *field = audit_field_name((enum audit_field)below(AUDIT_FIELD_ACTION + 1));
        if (!audit_grouping_add(&grouping, slice_of(field), &error))
            break;
    }
    return grouping;
}

static void describe_sum(struct buffer *out, const struct audit_sum *sum)
{
    const struct token_sum *tokens = &sum->tokens;
    const uint64_t numbers[] = {(uint64_t)sum->bucket_start_ms,
                                sum->requests,
                                sum->allowed,
                                sum->refused,
                                sum->failed,
                                sum->incomplete,
                                sum->bytes_up,
                                sum->bytes_down,
                                tokens->calls,
                                tokens->usage.input,
                                tokens->usage.output,
                                tokens->usage.cache_read,
                                tokens->usage.cache_write,
                                tokens->estimated_calls,
                                tokens->estimated_tokens};
    for (size_t i = 0; i < AUDIT_GROUP_FIELDS_MAX && sum->keys[i]; i++)
        buffer_printf(out, "%s|", sum->keys[i]);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        buffer_printf(out, "%" PRIu64 " ", numbers[i]);
    buffer_printf(out, "%s\n", sum->last);
}

/*
 * With these filters the reader meets other damage. It may open fewer files to look for ends, and
 * it parses a request whose path happens to hold the wanted word.
 */
static bool narrows_the_reading(const struct audit_query *query)
{
    return query->agent || query->run[0] || query->secret || query->verdict || query->reason ||
           query->host || query->only_steps;
}

/* Gives the number of requests. */
static uint64_t describe(struct buffer *out, struct audit_query query,
                         const struct audit_grouping *grouping, struct audit_summary_cache *cache)
{
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    assert_true(audit_sums_make(&sums, home, query, grouping, cache, &error));
    buffer_clear(out);
    if (!narrows_the_reading(&query))
        buffer_printf(out, "%" PRIu64 " damaged\n", sums.damaged_lines);
    describe_sum(out, &sums.total);
    describe_sum(out, &sums.rest);
    for (size_t i = 0; i < sums.count; i++)
        describe_sum(out, sums.groups[i]);
    return sums.total.requests;
}

/* From the kernel's count for this process. */
static size_t count_bytes_read(void)
{
    char text[512] = "";
    SCOPED(file_close) int fd = open("/proc/self/io", O_RDONLY | O_CLOEXEC);
    assert_true(read(fd, text, sizeof text - 1) > 0);
    struct slice rest = slice_drop(slice_of(text), strlen("rchar: "));
    uint64_t count = 0;
    assert_true(slice_to_number(slice_cut(&rest, '\n'), UINT64_MAX, &count));
    return count;
}

/* Gives the number of requests, and sets `bytes_read` to what summaries needed. */
static uint64_t compare(struct audit_query query, const struct audit_grouping *grouping,
                        struct audit_summary_cache *const *caches, size_t cache_count)
{
    TEXT(expected);
    TEXT(actual);
    struct audit_query for_reader = query;
    for_reader.limit = INT64_MAX;
    const uint64_t requests = describe(&expected, for_reader, grouping, NULL);
    const size_t before = count_bytes_read();
    for (size_t i = 0; i < cache_count; i++) {
        describe(&actual, query, grouping, caches[i]);
        assert_string_equal(buffer_string(&actual), buffer_string(&expected));
    }
    bytes_read = count_bytes_read() - before;
    return requests;
}

/* Tests. */

/* The clock is ahead, so that files count as settled as soon as they are written. */
static int set_up(void **state)
{
    if (home_set_up(state) != 0)
        return -1;
    home = *state;
    wall_ms = time(NULL) * 1000 + HOUR_MS;
    (void)mkdir(home_audit_path(home), 0700);
    return 0;
}

static void summaries_agree_with_the_reader(void **state)
{
    for (uint64_t number = 1; number <= SEEDS; number++) {
        seed = number;
        assert_true(home_tear_down(state) == 0 && set_up(state) == 0);
        for (size_t i = 0; i < CHAINS; i++)
            write_chain(i, number % 2 == 0, number == 1 && i == 0);
        SCOPED(audit_summary_cache_free)
        struct audit_summary_cache *roomy = audit_summary_cache_new(AUDIT_SUMMARY_CACHE_SIZE);
        SCOPED(audit_summary_cache_free)
        struct audit_summary_cache *tight = audit_summary_cache_new(16 << 10);
        struct audit_summary_cache *const caches[] = {NULL, roomy, tight};
        uint64_t requests = 0;
        for (size_t i = 0; i < QUERIES; i++) {
            const struct audit_grouping grouping = make_grouping();
            requests += compare(make_query(), &grouping, caches, COUNT_OF(caches));
        }
        assert_true(requests > QUERIES * STEPS / 4);
    }
}

static void write_plain_requests(size_t count, const char *agent)
{
    for (size_t i = 0; i < count; i++) {
        char id[AUDIT_ID_SIZE];
        audit_stamp_id(++chain.now_ms, id);
        audit_record_request(&chain.body,
                             &(struct audit_request){id, chain.now_ms, .agent = agent});
        write_body();
    }
}

static uint64_t count_of_ann(struct audit_summary_cache *cache)
{
    return compare((struct audit_query){.agent = "ann"}, &BY_AGENT, &cache, 1);
}

/* Reading the kernel's count adds a little to it. */
static bool was_file_read(void)
{
    return bytes_read > 1024;
}

/* It writes a file of 100 requests, and leaves that in the cache. */
static struct audit_summary_cache *fill_cache(void)
{
    struct audit_summary_cache *cache = audit_summary_cache_new(AUDIT_SUMMARY_CACHE_SIZE);
    start_chain(0);
    write_plain_requests(100, "ann");
    save_file(AUDIT_FORM_PLAIN);
    assert_true(count_of_ann(cache) == 100 && was_file_read());
    assert_true(count_of_ann(cache) == 100 && !was_file_read());
    return cache;
}

static void give_a_request_to_bob(void)
{
    const size_t at = slice_find(buffer_view(&chain.file), SLICE("ann"));
    slice_copy(buffer_bytes(&chain.file) + at, SLICE("bob"));
}

static void the_cache_notices_an_appended_file(void **state)
{
    (void)state;
    SCOPED(audit_summary_cache_free) struct audit_summary_cache *cache = fill_cache();
    write_plain_requests(1, "ann");
    save_file(AUDIT_FORM_PLAIN);
    assert_int_equal(count_of_ann(cache), 101);
    release_chain();
}

static void the_cache_notices_a_file_altered_with_its_size_and_time_kept(void **state)
{
    (void)state;
    SCOPED(audit_summary_cache_free) struct audit_summary_cache *cache = fill_cache();
    const char *path = path_of(AUDIT_FORM_PLAIN);
    struct stat before;
    struct stat after;
    assert_int_equal(stat(path, &before), 0);
    give_a_request_to_bob();
    save_file(AUDIT_FORM_PLAIN);
    /* Our clock is ahead, so the file system's may not have ticked yet. */
    do {
        const struct timespec times[] = {before.st_atim, before.st_mtim};
        assert_true(utimensat(AT_FDCWD, path, times, 0) == 0 && stat(path, &after) == 0);
    } while (memcmp(&before.st_ctim, &after.st_ctim, sizeof after.st_ctim) == 0);
    assert_int_equal(count_of_ann(cache), 99);
    release_chain();
}

static void the_cache_notices_a_compressed_file(void **state)
{
    (void)state;
    SCOPED(audit_summary_cache_free) struct audit_summary_cache *cache = fill_cache();
    give_a_request_to_bob();
    save_file(AUDIT_FORM_ZSTD);
    assert_true(count_of_ann(cache) == 99 && was_file_read());
    assert_true(count_of_ann(cache) == 99 && !was_file_read());
    release_chain();
}

static void the_cache_notices_a_removed_file(void **state)
{
    (void)state;
    SCOPED(audit_summary_cache_free) struct audit_summary_cache *cache = fill_cache();
    save_span();
    assert_int_equal(unlink(path_of(AUDIT_FORM_PLAIN)), 0);
    assert_int_equal(count_of_ann(cache), 0);
    /* Another file may then get its name, and even its inode. */
    write_plain_requests(1, "ann");
    save_file(AUDIT_FORM_PLAIN);
    assert_int_equal(count_of_ann(cache), 101);
    release_chain();
}

static void a_file_that_has_just_changed_is_not_cached(void **state)
{
    (void)state;
    SCOPED(audit_summary_cache_free) struct audit_summary_cache *cache = fill_cache();
    struct stat status;
    save_file(AUDIT_FORM_PLAIN);
    assert_int_equal(stat(path_of(AUDIT_FORM_PLAIN), &status), 0);
    wall_ms = status.st_ctime * 1000;
    assert_true(count_of_ann(cache) == 100 && count_of_ann(cache) == 100 && was_file_read());
    release_chain();
}

static void a_full_cache_keeps_the_newest(void **state)
{
    (void)state;
    SCOPED(audit_summary_cache_free)
    struct audit_summary_cache *cache = audit_summary_cache_new(8 << 10);
    start_chain(0);
    for (size_t i = 0; i < 10; i++) {
        write_plain_requests(10, "ann");
        save_file(AUDIT_FORM_PLAIN);
        save_span();
        chain.now_ms += HOUR_MS;
        start_file(false);
    }
    assert_true(count_of_ann(cache) == 100 && count_of_ann(cache) == 100 && was_file_read());
    const struct audit_query newest = {.since_ms = START_MS + 8 * HOUR_MS};
    assert_true(compare(newest, &BY_AGENT, &cache, 1) == 20 && !was_file_read());
    release_chain();
}

/* The first chain has the later requests, so rows come in another order than the reader's. */
static void groups_past_the_limit_are_the_latest(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2; i++) {
        start_chain(i);
        chain.now_ms -= (int64_t)i * HOUR_MS;
        write_plain_requests(i ? 10 : AUDIT_GROUPS_MAX, "ann");
        save_file(AUDIT_FORM_PLAIN);
        release_chain();
    }
    compare((struct audit_query){0}, &(struct audit_grouping){.bucket_ms = 1},
            &(struct audit_summary_cache *){NULL}, 1);
}

/* There are so many at once that ids and keys share slots, and parsed keys are forgotten. */
static void a_crowd_of_open_requests_is_paired(void **state)
{
    (void)state;
    static char ids[8000][AUDIT_ID_SIZE];
    start_chain(0);
    for (size_t i = 0; i < 2 * COUNT_OF(ids); i++) {
        const size_t index = i % COUNT_OF(ids);
        char agent[16];
        (void)snprintf(agent, sizeof agent, "agent-%04zu", index);
        const struct audit_request request = {ids[index], START_MS, .agent = agent,
                                              .verdict = VERDICT_ALLOWED, .bytes_up = index};
        if (i == index)
            audit_stamp_id(START_MS, ids[index]);
        (i == index ? audit_record_begin : audit_record_end)(&chain.body, &request);
        write_body();
    }
    save_file(AUDIT_FORM_PLAIN);
    release_chain();
    compare((struct audit_query){0}, &BY_AGENT, &(struct audit_summary_cache *){NULL}, 1);
}

static void a_file_of_a_newer_format_is_an_error(void **state)
{
    (void)state;
    start_chain(0);
    buffer_replace(&chain.file, SLICE("\"version\":1"), SLICE("\"version\":2"));
    save_file(AUDIT_FORM_PLAIN);
    release_chain();
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    assert_false(audit_sums_make(&sums, home, (struct audit_query){0}, &BY_AGENT, NULL, &error));
    assert_non_null(strstr(error.text, "needs a newer coatcheck"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, home_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(summaries_agree_with_the_reader),
        TEST(the_cache_notices_an_appended_file),
        TEST(the_cache_notices_a_file_altered_with_its_size_and_time_kept),
        TEST(the_cache_notices_a_compressed_file),
        TEST(the_cache_notices_a_removed_file),
        TEST(a_file_that_has_just_changed_is_not_cached),
        TEST(a_full_cache_keeps_the_newest),
        TEST(groups_past_the_limit_are_the_latest),
        TEST(a_crowd_of_open_requests_is_paired),
        TEST(a_file_of_a_newer_format_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
