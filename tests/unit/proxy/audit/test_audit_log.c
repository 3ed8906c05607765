/* The writer, the reader and the verifier together, over a disk and a clock that can misbehave. */
#include <errno.h>
#include <ftw.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <cmocka.h>

#include "proxy/audit/files/catalog.h"
#include "proxy/audit/files/open.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/retention.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/clock.h"
#include "tokenizer/scan/finding.h"

enum {
    TIMEOUT_MS = 15000,
    DAY_MS = 24 * 60 * 60 * 1000,
};

static char folder[PATH_MAX];
static struct home *home;
static struct audit_writer *writer;
static struct error error;

static atomic_long disk_room, clock_shift_ms, syncs;
static atomic_int disk_errno;
static atomic_bool sync_fails;
static _Thread_local unsigned writes_here, syncs_here;

/* These four take the places of the real ones when this program is linked. */

ssize_t write(int fd, const void *buf, size_t n)
{
    if (disk_errno && slice_starts_with((struct slice){buf, n}, SLICE("{\"kind\""))) {
        n = n < (size_t)disk_room ? n : (size_t)disk_room;
        disk_room = 0;
    } else if (disk_errno && fd > STDERR_FILENO) {
        n = 0;
    }
    writes_here++;
    errno = disk_errno;
    return n ? syscall(SYS_write, fd, buf, n) : -1;
}

int fdatasync(int fildes)
{
    (void)fildes;
    syncs++;
    syncs_here++;
    errno = EIO;
    return sync_fails ? -1 : 0;
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec now = {0};
    (void)clock_gettime(clock, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t clock_wall_ms(void)
{
    return read_clock(CLOCK_REALTIME) + clock_shift_ms;
}

int64_t clock_steady_ms(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

#define AWAIT(condition)                                                           \
    for (int64_t end = clock_steady_ms() + TIMEOUT_MS; !(condition); usleep(5000)) \
    assert_true(clock_steady_ms() < end)

static int set_up(void **state)
{
    (void)state;
    disk_errno = 0;
    clock_shift_ms = -read_clock(CLOCK_REALTIME) % DAY_MS + DAY_MS / 2; /* noon: no day ends */
    sync_fails = false;
    (void)snprintf(folder, sizeof folder, "%s/coatcheck-audit-XXXXXX", P_tmpdir);
    home = mkdtemp(folder) ? home_open(folder, &error) : NULL;
    writer = home ? audit_open(home, &error) : NULL;
    return !writer;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int tear_down(void **state)
{
    (void)state;
    audit_close(&writer);
    home_close(&home);
    return nftw(folder, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

struct trip {
    char id[AUDIT_ID_SIZE];
    struct audit_request request;
};

static bool begin_at(struct audit_writer *through, struct trip *trip, int64_t time_ms)
{
    audit_new_id(trip->id);
    trip->request = (struct audit_request){.id = trip->id, .time_ms = time_ms, .path = SLICE("/")};
    return audit_begin(through, &trip->request);
}

static void end_with(struct audit_writer *through, struct trip *trip, uint64_t bytes_up)
{
    trip->request.verdict = VERDICT_ALLOWED;
    trip->request.bytes_up = bytes_up;
    audit_end(through, &trip->request);
}

static bool round_trip(void)
{
    struct trip trip;
    bool begun = begin_at(writer, &trip, clock_wall_ms());
    if (begun)
        end_with(writer, &trip, 0);
    return begun;
}

static void ignore_remark(void *context, const struct audit_remark *remark)
{
    (void)context, (void)remark;
}

static struct audit_totals verified(void)
{
    struct audit_totals totals;
    assert_true(audit_verify(home, ignore_remark, NULL, &totals, &error));
    return totals;
}

static cJSON *next_record(struct audit_reader *reader)
{
    cJSON *record = NULL;
    assert_true(audit_reader_next(reader, &record, &error));
    return record;
}

static uint64_t count_records(const char *key, const char *value)
{
    SCOPED(audit_reader_close)
    struct audit_reader *reader = audit_reader_open(home, (struct audit_query){0}, &error);
    uint64_t count = 0;
    for (cJSON *record; (record = next_record(reader)); cJSON_Delete(record))
        count += slice_equal(audit_json_text(record, key), slice_of(value));
    assert_int_equal(audit_reader_damaged_lines(reader), 0);
    return count;
}

static void close_and_expect(uint64_t allowed, uint64_t files)
{
    audit_close(&writer);
    struct audit_totals totals = verified();
    assert_int_equal(totals.problems + totals.unsigned_lines, 0);
    assert_int_equal(totals.files, files);
    assert_int_equal(count_records("verdict", "allowed"), allowed);
    assert_int_equal(count_records("verdict", "incomplete"), 0);
}

static void a_request_costs_its_thread_one_write_and_no_sync(void **state)
{
    (void)state;
    assert_true(round_trip());
    long syncs_before = syncs;
    writes_here = syncs_here = 0;
    for (int i = 0; i < 100; i++)
        assert_true(round_trip());
    assert_int_equal(writes_here, 100);
    assert_int_equal(syncs_here, 0);
    AWAIT(syncs > syncs_before && count_records("verdict", "allowed") == 101 &&
          !verified().unsigned_lines);
}

static void a_disk_that_fills_at_any_byte_refuses_and_loses_nothing(void **state)
{
    (void)state;
    uint64_t allowed = 0;
    for (long room = 0; room < 400; room++) {
        assert_true(round_trip());
        allowed++;
        disk_room = room;
        disk_errno = ENOSPC;
        allowed += round_trip();
        assert_false(round_trip());
        disk_errno = 0;
    }
    close_and_expect(allowed, 1);
}

static void a_file_that_may_not_grow_is_followed_by_one_more(void **state)
{
    (void)state;
    assert_true(round_trip());
    disk_room = 0;
    disk_errno = EFBIG;
    AWAIT(!round_trip() && verified().files == 2);
    disk_errno = 0;
    assert_true(round_trip());
    close_and_expect(2, 2);
}

static void what_cannot_wait_for_the_disk_is_counted_as_a_gap(void **state)
{
    (void)state;
    disk_room = 0;
    disk_errno = ENOSPC;
    static char detail[4000];
    memset(detail, 'x', sizeof detail - 1);
    for (int i = 0; i < 3000; i++)
        audit_end(writer, &(struct audit_request){.id = "gone", .detail = detail});
    const struct audit_finding leak = {.kind = finding_kind_name(FINDING_SECRET), .secret = "KEY"};
    char id[AUDIT_ID_SIZE];
    audit_new_id(id);
    audit_unsent(writer,
                 &(struct audit_request){id, clock_wall_ms(), .verdict = VERDICT_REFUSED,
                                         .detail = detail, .findings = &leak, .finding_count = 1});
    disk_errno = 0;
    assert_true(round_trip());
    close_and_expect(1, 1);
    assert_int_equal(count_records("id", id), 1);
    assert_int_equal(count_records("kind", "gap"), 1);
}

static void a_failed_sync_refuses_until_a_new_file_syncs(void **state)
{
    (void)state;
    sync_fails = true;
    uint64_t allowed = 0;
    AWAIT(!round_trip() || !++allowed);
    assert_false(audit_change(writer, &(struct audit_change){.action = "add"}, &error));
    assert_non_null(strstr(error.text, "cannot sync"));
    sync_fails = false;
    AWAIT(round_trip());
    close_and_expect(allowed + 1, 2);
}

static void no_record_goes_into_a_removed_file(void **state)
{
    (void)state;
    assert_true(round_trip());
    AWAIT(count_records("verdict", "allowed") == 1);
    const char *path = home_audit_path(home);
    (void)nftw(path, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    AWAIT(round_trip());
    audit_close(&writer);
    assert_int_equal(count_records("verdict", "allowed"), 1);
    assert_int_equal(verified().problems, 1);
}

static void a_clock_that_steps_back_starts_a_file(void **state)
{
    (void)state;
    struct trip trip;
    assert_true(begin_at(writer, &trip, clock_wall_ms()));
    clock_shift_ms -= 3600000;
    AWAIT(verified().files == 2);
    end_with(writer, &trip, 0);
    close_and_expect(1, 2);
}

static void *make_round_trips(void *failures)
{
    for (int i = 0; i < 2000; i++)
        *(int *)failures += !round_trip();
    return NULL;
}

static void threads_share_a_writer_while_it_is_verified(void **state)
{
    (void)state;
    pthread_t threads[3];
    int failures[COUNT_OF(threads)] = {0};
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_round_trips, &failures[i]), 0);
    uint64_t problems = 0;
    for (int i = 0; i < 5; i++)
        problems += verified().problems;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(failures[i], 0);
    }
    assert_int_equal(problems, 0);
    close_and_expect(2000 * COUNT_OF(threads), 1);
}

/* More than a batch in each of two chains, written a little out of order, with ends far away. */
static void records_come_oldest_first_each_with_its_own_end(void **state)
{
    (void)state;
    enum {
        TOTAL = 72000,
        SLOW_EVERY = 7001
    };
    SCOPED(audit_close) struct audit_writer *second = audit_open(home, &error);
    struct audit_writer *const writers[] = {writer, second};
    static struct trip slow[TOTAL / SLOW_EVERY + 1];
    for (uint64_t i = 0; i < TOTAL; i++) {
        uint64_t time = i ^ 62;
        struct trip quick;
        struct trip *trip = time % SLOW_EVERY ? &quick : &slow[time / SLOW_EVERY];
        assert_true(begin_at(writers[time % 2], trip, (int64_t)time));
        if (trip == &quick)
            end_with(writers[time % 2], trip, time);
    }
    for (uint64_t time = 0; time < TOTAL; time += SLOW_EVERY)
        end_with(writers[time % 2], &slow[time / SLOW_EVERY], time);
    audit_close(&second);
    audit_close(&writer);

    SCOPED(audit_reader_close)
    struct audit_reader *reader =
        audit_reader_open(home, (struct audit_query){.since_ms = 5}, &error);
    uint64_t expected = 5;
    for (cJSON *record; (record = next_record(reader)); cJSON_Delete(record))
        assert_int_equal(audit_json_number(record, "bytes_up"), expected++);
    assert_int_equal(expected, TOTAL);
}

static void a_follower_gets_each_request_once_when_its_fate_is_known(void **state)
{
    (void)state;
    struct trip ending;
    struct trip endless;
    assert_true(begin_at(writer, &ending, 1) && begin_at(writer, &endless, 2));
    assert_int_equal(count_records("verdict", "incomplete"), 2);
    SCOPED(audit_reader_close)
    struct audit_reader *reader =
        audit_reader_open(home, (struct audit_query){.waits_for_ends = true}, &error);
    assert_null(next_record(reader));

    end_with(writer, &ending, 7);
    SCOPED(json_free) cJSON *first = NULL;
    AWAIT(audit_reader_refresh(reader, &error) && (first = next_record(reader)));
    assert_int_equal(audit_json_number(first, "bytes_up"), 7);
    assert_null(next_record(reader));

    audit_close(&writer);
    assert_true(audit_reader_refresh(reader, &error));
    SCOPED(json_free) cJSON *second = next_record(reader);
    assert_true(slice_equal(audit_json_text(second, "verdict"), SLICE("incomplete")));
    assert_null(next_record(reader));
}

static void a_change_to_any_byte_is_found(void **state)
{
    (void)state;
    assert_true(round_trip());
    close_and_expect(1, 1);
    SCOPED(audit_catalog_release) struct audit_catalog files = {0};
    char path[PATH_MAX];
    assert_true(
        audit_catalog_from_folder(&files, home_audit_path(home), &error) &&
        audit_path(home_audit_path(home), &files.entries[0].name, AUDIT_FORM_PLAIN, path, &error));
    FILE *file = fopen(path, "r+e");
    assert_non_null(file);
    for (off_t at = 0; at < (off_t)files.entries[0].size; at++) {
        char byte = 0;
        assert_int_equal(pread(fileno(file), &byte, 1, at), 1);
        assert_int_equal(pwrite(fileno(file), &(char){(char)(byte ^ (at % 2 ? 1 : 32))}, 1, at), 1);
        struct audit_totals totals;
        assert_true(!audit_verify(home, ignore_remark, NULL, &totals, &error) || totals.problems);
        assert_int_equal(pwrite(fileno(file), &byte, 1, at), 1);
    }
    assert_int_equal(fclose(file), 0);
    assert_int_equal(verified().problems, 0);
}

static void a_new_day_starts_a_file_but_not_an_empty_one(void **state)
{
    (void)state;
    assert_true(round_trip());
    AWAIT(count_records("verdict", "allowed") == 1);
    clock_shift_ms += DAY_MS;
    AWAIT(verified().files == 2);
    clock_shift_ms += DAY_MS;
    close_and_expect(1, 2);
}

enum {
    SPREAD_TOTAL = 9000,
    SPREAD_FILES = 6,
    SPREAD_STEP_MS = 100,
    LATE_EVERY = 701,
    LATE_BY = 2500,
};

static bool all_finished_files_are_indexed(uint64_t files)
{
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    assert_true(audit_catalog_from_store(&known, home, &error));
    uint64_t indexed = 0;
    for (size_t i = 0; i < known.count; i++)
        indexed += known.entries[i].span.latest_ms != 0;
    return indexed + 1 == files;
}

static void play_spread_step(struct trip *trips, size_t i)
{
    clock_shift_ms += SPREAD_STEP_MS;
    audit_new_id(trips[i].id);
    trips[i].request = (struct audit_request){.id = trips[i].id, .time_ms = clock_wall_ms()};
    if (i % LATE_EVERY != 1)
        assert_true(audit_begin(writer, &trips[i].request));
    if (i % LATE_EVERY > 1)
        end_with(writer, &trips[i], i);
}

/* Some requests are written, and others end, files after they arrived. `bytes_up` numbers them. */
static void write_spread(struct trip *trips)
{
    uint64_t files = 1;
    for (size_t i = 0; i < SPREAD_TOTAL + LATE_BY; i++) {
        size_t late = i - LATE_BY;
        if (i < SPREAD_TOTAL)
            play_spread_step(trips, i);
        if (i >= LATE_BY && late % LATE_EVERY == 1)
            assert_true(audit_begin(writer, &trips[late].request));
        if (i >= LATE_BY && late % LATE_EVERY <= 1)
            end_with(writer, &trips[late], late);
        if (i < SPREAD_TOTAL && (i + 1) % (SPREAD_TOTAL / SPREAD_FILES) == 0) {
            audit_rotate_at(writer, 256 << 10);
            files++;
            AWAIT(all_finished_files_are_indexed(files));
            audit_rotate_at(writer, AUDIT_FILE_SIZE_DEFAULT);
        }
    }
    audit_close(&writer);
}

static void expect_numbers(struct audit_query query, uint64_t first, uint64_t end)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, &error);
    for (cJSON *record; (record = next_record(reader)); cJSON_Delete(record)) {
        assert_true(slice_equal(audit_json_text(record, "verdict"), SLICE("allowed")));
        assert_int_equal(audit_json_number(record, "bytes_up"), first++);
    }
    assert_int_equal(first, end);
    assert_int_equal(audit_reader_damaged_lines(reader), 0);
}

static void expect_exact_answers(const struct trip *trips)
{
    for (size_t first = 0; first + LATE_EVERY < SPREAD_TOTAL; first += LATE_EVERY) {
        size_t end = first + 2 + first % 900;
        struct audit_query query = {.since_ms = trips[first].request.time_ms,
                                    .until_ms = trips[end].request.time_ms};
        expect_numbers(query, first, end);
        query = (struct audit_query){.until_ms = query.until_ms, .limit = end - first};
        expect_numbers(query, first, end);
        expect_numbers((struct audit_query){.id = trips[first].id}, first, first + 1);
        expect_numbers((struct audit_query){.id = trips[first + 1].id}, first + 1, first + 2);
    }
    expect_numbers((struct audit_query){.limit = 5000}, SPREAD_TOTAL - 5000, SPREAD_TOTAL);
    expect_numbers((struct audit_query){.limit = SPREAD_TOTAL + 1}, 0, SPREAD_TOTAL);
}

static void periods_limits_and_ids_are_exact_however_late_a_record_is_written(void **state)
{
    (void)state;
    static struct trip trips[SPREAD_TOTAL];
    write_spread(trips);
    expect_exact_answers(trips);

    struct audit_retention_result result = {0};
    assert_true(audit_compress(home, (struct audit_progress){0}, &result, &error));
    assert_int_equal(result.files, SPREAD_FILES);
    expect_exact_answers(trips);
    assert_int_equal(verified().problems, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_request_costs_its_thread_one_write_and_no_sync),
        TEST(a_disk_that_fills_at_any_byte_refuses_and_loses_nothing),
        TEST(a_file_that_may_not_grow_is_followed_by_one_more),
        TEST(what_cannot_wait_for_the_disk_is_counted_as_a_gap),
        TEST(a_failed_sync_refuses_until_a_new_file_syncs),
        TEST(no_record_goes_into_a_removed_file),
        TEST(a_clock_that_steps_back_starts_a_file),
        TEST(threads_share_a_writer_while_it_is_verified),
        TEST(records_come_oldest_first_each_with_its_own_end),
        TEST(a_follower_gets_each_request_once_when_its_fate_is_known),
        TEST(a_change_to_any_byte_is_found),
        TEST(a_new_day_starts_a_file_but_not_an_empty_one),
        TEST(periods_limits_and_ids_are_exact_however_late_a_record_is_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
