/*
 * Readers stop at random and resume from cursors, while writers come, rotate, stop and die, files
 * are compressed and the clock steps back. Each reader must get every record exactly once.
 */
#include <ftw.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <zlib.h>

#include <cmocka.h>

#include "proxy/audit/files/cursor.h"
#include "proxy/audit/files/open.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/retention.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/clock.h"
#include "tokenizer/base/encode.h"

enum {
    SEEDS = 4,
    STEPS = 1500,
    WRITERS = 3,
    READERS = 12,
    RECORDS_MAX = 72000,
    CURSOR_SIZE = 1024,
};

static char folder[PATH_MAX];
static struct home *home;
static struct error error;
static uint64_t seed;
static atomic_long clock_shift_ms;

/* These four take the places of the real ones. A writer's upkeep is a hundred times as frequent. */

int fdatasync(int fildes)
{
    (void)fildes;
    return 0;
}

static int64_t microseconds(clockid_t clock)
{
    struct timespec now = {0};
    (void)clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_wall_ms(void)
{
    return microseconds(CLOCK_REALTIME) / 1000 + clock_shift_ms;
}

int64_t clock_steady_ms(void)
{
    return microseconds(CLOCK_MONOTONIC) / 10;
}

int pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *mutex, clockid_t clock_id,
                           const struct timespec *abstime)
{
    (void)clock_id, (void)abstime;
    int64_t until = microseconds(CLOCK_REALTIME) + 2000;
    return pthread_cond_timedwait(cond, mutex,
                                  &(struct timespec){until / 1000000, until % 1000000 * 1000});
}

static size_t below(size_t bound)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(seed >> 33) % bound;
}

/* What was written. A record's number is its path, or the name in a change. */

static struct slot {
    struct audit_writer *writer;
    struct audit_backend real;
    struct audit_file file;
    atomic_bool is_dying;
} slots[WRITERS];

static struct written {
    char id[AUDIT_ID_SIZE];
    struct slot *open_in; /* NULL once it has ended or was abandoned */
    struct slot *live_in; /* NULL once its writer has stopped */
    bool is_of_odd_agent, is_abandoned;
} records[RECORDS_MAX];
static size_t record_count;

static struct slot *slot_of(const void *context)
{
    struct slot *slot = slots;
    while (slot->real.context != context)
        slot++;
    return slot;
}

static bool open_and_note(void *context, struct audit_file *file, struct error *failure)
{
    struct slot *slot = slot_of(context);
    bool is_open = slot->real.open_file(context, file, failure);
    slot->file = *file;
    return is_open;
}

static bool sign_unless_dying(void *context, const struct audit_head *head,
                              char signature[static AUDIT_SIGNATURE_DIGITS + 1])
{
    struct slot *slot = slot_of(context);
    return !slot->is_dying && slot->real.sign(context, head, signature);
}

static void start_writer(struct slot *slot, uint64_t file_size)
{
    assert_true(audit_open_backend(&slot->real, home, &error));
    struct audit_backend backend = slot->real;
    backend.open_file = open_and_note;
    backend.sign = sign_unless_dying;
    slot->writer = audit_writer_new(&backend, &error);
    assert_non_null(slot->writer);
    audit_rotate_at(slot->writer, file_size);
}

/* One that cannot sign writes no `close`, and so leaves what a killed one does. */
static void stop_writer(struct slot *slot, bool is_killed)
{
    const struct audit_change last = {.action = "flush", .object = "test", .name = "-"};
    if (is_killed)
        assert_true(audit_change(slot->writer, &last, &error));
    slot->is_dying = is_killed;
    audit_close(&slot->writer);
    slot->is_dying = false;
    slot->real.context = NULL;
    FILE *file = is_killed && below(2) ? fopen(slot->file.path, "ae") : NULL;
    if (file)
        assert_true(fputs("{\"kind\":\"begin\",\"id\":\"torn", file) >= 0 && fclose(file) == 0);
    for (struct written *record = records; record < records + record_count; record++) {
        if (record->live_in != slot)
            continue;
        record->is_abandoned = record->open_in != NULL;
        record->open_in = record->live_in = NULL;
    }
}

static struct written *begin(struct slot *slot, int64_t waited_ms)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/%zu", record_count);
    struct written *record = &records[record_count++];
    *record = (struct written){.open_in = slot, .live_in = slot, .is_of_odd_agent = !below(4)};
    int64_t time_ms = clock_wall_ms() - waited_ms;
    audit_stamp_id(time_ms, record->id);
    const struct audit_request request = {.id = record->id,
                                          .time_ms = time_ms,
                                          .agent = record->is_of_odd_agent ? "odd" : "usual",
                                          .path = slice_of(path)};
    assert_true(audit_begin(slot->writer, &request));
    return record;
}

static void end(struct written *record)
{
    if (record->open_in)
        audit_end(record->open_in->writer,
                  &(struct audit_request){.id = record->id, .verdict = VERDICT_ALLOWED});
    record->open_in = NULL;
}

static void change(struct slot *slot)
{
    char name[32];
    (void)snprintf(name, sizeof name, "/%zu", record_count);
    records[record_count++] = (struct written){0};
    assert_true(audit_change(
        slot->writer, &(struct audit_change){.action = "add", .object = "test", .name = name},
        &error));
}

/* What was read. */

static struct reader {
    char cursor[CURSOR_SIZE]; /* empty until it has begun */
    const char *agent;
    unsigned char times[RECORDS_MAX];
} readers[READERS];

/* False if there is no record. */
static bool take(struct reader *reader, struct audit_reader *from, bool may_be_early)
{
    SCOPED(json_free) cJSON *json = NULL;
    assert_true(audit_reader_next(from, &json, &error));
    if (!json)
        return false;
    assert_false(slice_equal(audit_json_text(json, "kind"), SLICE("gap")));
    assert_true(slice_to_string(audit_json_text(json, "cursor"), reader->cursor, CURSOR_SIZE));
    struct slice name = audit_json_text(json, "path");
    name = name.length ? name : audit_json_text(json, "name");
    uint64_t number = 0;
    if (!slice_to_number(slice_drop(name, 1), record_count - 1, &number))
        return true;
    bool is_incomplete = slice_equal(audit_json_text(json, "verdict"), SLICE("incomplete"));
    /* A plain listing shows a request that is under way, and its final form is still to come. */
    if (may_be_early && is_incomplete && records[number].live_in)
        return true;
    assert_int_equal(is_incomplete, records[number].is_abandoned);
    assert_int_equal(reader->times[number]++, 0);
    return true;
}

static void keep_cursor(struct reader *reader, struct audit_reader *from)
{
    assert_true(
        slice_to_string(slice_of(audit_reader_cursor(from, &error)), reader->cursor, CURSOR_SIZE));
}

static void list(struct reader *reader, struct audit_query query, size_t lines)
{
    query.agent = reader->agent;
    query.wants_cursors = true;
    SCOPED(audit_reader_close) struct audit_reader *from = audit_reader_open(home, query, &error);
    assert_non_null(from);
    while (lines && take(reader, from, !query.waits_for_ends))
        lines--;
    if (query.waits_for_ends && lines) {
        assert_true(audit_reader_refresh(from, &error));
        while (lines && take(reader, from, false))
            lines--;
    }
}

/* Whether the cursor moved. */
static bool resume(struct reader *reader, size_t lines, uint64_t work_max, bool keeps_next)
{
    char before[CURSOR_SIZE];
    memcpy(before, reader->cursor, sizeof before);
    const struct audit_query query = {
        .agent = reader->agent, .wants_cursors = true, .work_max = work_max};
    SCOPED(audit_reader_close)
    struct audit_reader *from = audit_reader_resume(home, query, before, &(bool){0}, &error);
    if (!from)
        fail_msg("%s", error.text);
    while (lines && take(reader, from, false))
        lines--;
    if (keeps_next)
        keep_cursor(reader, from);
    return strcmp(before, reader->cursor) != 0;
}

static void expect_all_once(struct reader *reader, uint64_t work_max)
{
    while (resume(reader, SIZE_MAX, work_max, true))
        continue;
    for (size_t i = 0; i < record_count; i++) {
        if (reader->times[i] != (!reader->agent || records[i].is_of_odd_agent))
            fail_msg("record %zu came %d times", i, reader->times[i]);
    }
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int set_up(void **state)
{
    (void)state;
    record_count = 0;
    memset(readers, 0, sizeof readers);
    (void)snprintf(folder, sizeof folder, "%s/coatcheck-cursor-XXXXXX", P_tmpdir);
    home = mkdtemp(folder) ? home_open(folder, &error) : NULL;
    return !home;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < WRITERS; i++)
        audit_close(&slots[i].writer);
    home_close(&home);
    return nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static void write_a_little(void)
{
    struct slot *slot = &slots[below(WRITERS)];
    size_t choice = below(200);
    if (!slot->writer)
        start_writer(slot, 4096U << below(4));
    else if (choice < 3)
        stop_writer(slot, choice > 0);
    else if (choice < 4)
        clock_shift_ms -= (long)below(8000);
    else if (choice < 5)
        assert_true(audit_compress(home, (struct audit_progress){0},
                                   &(struct audit_retention_result){0}, &error));
    else if (choice < 10)
        change(slot);
    else if (choice < 90 || !record_count)
        begin(slot, below(8) ? 0 : (int64_t)below(3000));
    else /* mostly a recent one */
        end(&records[record_count - 1 - below(record_count) % (below(4) ? 8 : 200)]);
    clock_shift_ms += (long)below(20);
}

static void read_a_little(size_t step)
{
    size_t index = below(READERS);
    struct reader *reader = &readers[index];
    if (*reader->cursor) {
        resume(reader, 1 + below(1 << below(8)), below(2) ? 0 : 1 + below(20000), below(2));
    } else if (step > index * STEPS / READERS) {
        reader->agent = below(3) ? NULL : "odd";
        struct audit_query query = {.waits_for_ends = !below(3)};
        if (!query.waits_for_ends && !below(3))
            query.until_ms = clock_wall_ms() + 5000 - (int64_t)below(3000);
        /* Until a chain's next writer has written, what the last one left seems to be under way. */
        for (struct slot *slot = slots; index % 4 && slot < slots + WRITERS; slot++) {
            if (slot->writer)
                change(slot);
        }
        if (index % 4)
            list(reader, query, 1 + below(record_count + 1));
        else
            resume(reader, 1, 1, true);
    }
}

static void ignore_remark(void *context, const struct audit_remark *remark)
{
    (void)context, (void)remark;
}

static void every_reader_gets_each_record_once(void **state)
{
    const char *chosen = getenv("SEED");
    for (uint64_t round = 0; round < SEEDS; round++) {
        seed = round + (chosen ? strtoull(chosen, NULL, 10) : 0);
        print_message("SEED=%llu\n", (unsigned long long)seed);
        assert_true(!round || (!tear_down(state) && !set_up(state)));
        for (size_t step = 0; step < STEPS; step++) {
            write_a_little();
            if (!below(4))
                read_a_little(step);
        }
        for (size_t i = 0; i < WRITERS; i++) {
            if (slots[i].writer)
                stop_writer(&slots[i], below(2));
        }
        for (size_t i = 0; i < READERS; i++)
            expect_all_once(&readers[i], below(2) ? 0 : 10000);
        struct audit_totals totals;
        assert_true(audit_verify(home, ignore_remark, NULL, &totals, &error));
        assert_int_equal(totals.problems, 0);
        assert_in_range(totals.files, 10, SIZE_MAX);
    }
}

/* A listing sorts 32,768 records at a time, so these are not in one order of time. */
static void a_long_listing_resumes_at_any_line_though_the_clock_stepped_back(void **state)
{
    (void)state;
    seed = 1;
    start_writer(slots, 2 << 20);
    while (record_count < RECORDS_MAX) {
        clock_shift_ms += record_count == 40000 ? -3600 * 1000 : 1;
        begin(slots, (int64_t)below(50));
        if (record_count > 10 && below(5000))
            end(&records[record_count - 10]);
    }
    stop_writer(slots, true);
    static const size_t stops[] = {4000, 4300, 7000, 8300, 9000, 11000, 14000};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        readers[i].agent = "odd";
        list(&readers[i], (struct audit_query){0}, stops[i]);
        expect_all_once(&readers[i], 4 << 20);
    }
}

static void a_page_does_bounded_work_and_still_moves_on(void **state)
{
    (void)state;
    start_writer(slots, 64 << 10);
    struct written *stream = begin(slots, 0);
    while (record_count < 2000) {
        clock_shift_ms += 10;
        end(begin(slots, 0));
    }
    change(slots);
    readers->agent = "nobody";
    size_t pages = 0;
    while (resume(readers, SIZE_MAX, 100000, true))
        pages++;
    assert_in_range(pages, 10, 100);

    /* The stream that began at the far end of the log is found in a small part of that work. */
    readers->agent = NULL;
    end(stream);
    change(slots);
    resume(readers, SIZE_MAX, 500000, true);
    assert_true(readers->times[0] && readers->times[record_count - 1]);
}

/* Its checksum is mended, so that the damage reaches what lies behind that. */
static void a_forged_cursor_is_refused_or_read_to_an_end(void **state)
{
    (void)state;
    seed = 2;
    while (record_count < 100)
        write_a_little();
    list(readers, (struct audit_query){0}, 40);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(CURSOR_SIZE);
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(CURSOR_SIZE);
    size_t refusals = 0;
    for (size_t round = 0; round < 1000; round++) {
        buffer_clear(&bytes);
        assert_true(base64url_decode(&bytes, slice_of(readers->cursor + 2)));
        buffer_truncate(&bytes, buffer_length(&bytes) - 4 - (below(8) ? 0 : below(20)));
        buffer_bytes(&bytes)[below(buffer_length(&bytes))] = (char)below(256);
        uLong sum = crc32_z(0, (const unsigned char *)buffer_bytes(&bytes), buffer_length(&bytes));
        for (int shift = 24; shift >= 0; shift -= 8)
            buffer_append_byte(&bytes, (char)(sum >> shift));
        buffer_clear(&text);
        buffer_append_text(&text, "c1");
        base64url_encode(&text, buffer_view(&bytes));
        bool is_refused = false;
        const struct audit_query query = {.agent = "nobody", .work_max = 1 << 20};
        SCOPED(audit_reader_close)
        struct audit_reader *from =
            audit_reader_resume(home, query, buffer_string(&text), &is_refused, &error);
        assert_true(from || is_refused);
        refusals += is_refused;
        for (cJSON *json = NULL; from && audit_reader_next(from, &json, &error) && json;)
            json_free(&json);
    }
    assert_in_range(refusals, 300, 950);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_reader_gets_each_record_once),
        TEST(a_long_listing_resumes_at_any_line_though_the_clock_stepped_back),
        TEST(a_page_does_bounded_work_and_still_moves_on),
        TEST(a_forged_cursor_is_refused_or_read_to_an_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
