#include "proxy/audit/stamp.h"

#include <openssl/rand.h>
#include <string.h>
#include <time.h>

#include "tokenizer/base/ascii.h"

enum {
    ID_TIME_LENGTH = 10,
    ID_DIGIT_BITS = 5,
    RANDOM_POOL_SIZE = 1024,
};

static const char CROCKFORD[] = "0123456789abcdefghjkmnpqrstvwxyz";
static const int64_t TIME_MAX_MS = 253402300799999;

static int64_t clamp(int64_t time_ms)
{
    if (time_ms < 0)
        return 0;
    return time_ms > TIME_MAX_MS ? TIME_MAX_MS : time_ms;
}

static void put_digits(char *text, int count, int value)
{
    for (; count--; value /= 10)
        text[count] = (char)('0' + value % 10);
}

void audit_stamp_time(int64_t time_ms, char text[static AUDIT_TIME_SIZE])
{
    time_ms = clamp(time_ms);
    time_t seconds = time_ms / 1000;
    struct tm parts = {0};
    (void)gmtime_r(&seconds, &parts);
    memcpy(text, "YYYY-MM-DDThh:mm:ss.mmmZ", AUDIT_TIME_SIZE);
    put_digits(text, 4, parts.tm_year + 1900);
    put_digits(text + 5, 2, parts.tm_mon + 1);
    put_digits(text + 8, 2, parts.tm_mday);
    put_digits(text + 11, 2, parts.tm_hour);
    put_digits(text + 14, 2, parts.tm_min);
    put_digits(text + 17, 2, parts.tm_sec);
    put_digits(text + 20, 3, (int)(time_ms % 1000));
}

/* A call to the generator costs more than the rest of a record, so each thread draws ahead. */
static unsigned char random_byte(void)
{
    static _Thread_local unsigned char pool[RANDOM_POOL_SIZE];
    static _Thread_local size_t left;
    if (!left) {
        /* Should this fail, the time still tells ids apart; and no TLS would work either. */
        (void)RAND_bytes(pool, sizeof pool);
        left = sizeof pool;
    }
    return pool[--left];
}

void audit_stamp_id(int64_t time_ms, char id[static AUDIT_ID_LENGTH + 1])
{
    const unsigned mask = (1U << ID_DIGIT_BITS) - 1;
    uint64_t time = (uint64_t)clamp(time_ms);
    for (size_t i = ID_TIME_LENGTH; i--; time >>= ID_DIGIT_BITS)
        id[i] = CROCKFORD[time & mask];
    for (size_t i = ID_TIME_LENGTH; i < AUDIT_ID_LENGTH; i++)
        id[i] = CROCKFORD[random_byte() & mask];
    id[AUDIT_ID_LENGTH] = '\0';
}

static int get_digits(struct slice text, size_t start, size_t count)
{
    uint64_t value = 0;
    return slice_to_number(slice_take(slice_drop(text, start), count), INT16_MAX, &value)
               ? (int)value
               : -1;
}

bool audit_time_parse(struct slice text, int64_t *time_ms)
{
    struct tm parts = {
        .tm_year = get_digits(text, 0, 4) - 1900,
        .tm_mon = get_digits(text, 5, 2) - 1,
        .tm_mday = get_digits(text, 8, 2),
        .tm_hour = get_digits(text, 11, 2),
        .tm_min = get_digits(text, 14, 2),
        .tm_sec = get_digits(text, 17, 2),
    };
    *time_ms = timegm(&parts) * 1000 + get_digits(text, 20, 3);
    char again[AUDIT_TIME_SIZE];
    audit_stamp_time(*time_ms, again);
    return slice_equal(text, slice_of(again));
}

bool audit_id_time(struct slice id, int64_t *time_ms)
{
    *time_ms = 0;
    for (size_t i = 0; i < id.length; i++) {
        const char *digit = memchr(CROCKFORD, ascii_lower(id.data[i]), sizeof CROCKFORD - 1);
        if (!digit)
            return false;
        if (i < ID_TIME_LENGTH)
            *time_ms = *time_ms * (1 << ID_DIGIT_BITS) + (digit - CROCKFORD);
    }
    return id.length == AUDIT_ID_LENGTH;
}
