#include "tokenizer/base/duration.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "tokenizer/base/ascii.h"

enum {
    SECOND_MS = 1000,
    MINUTE_MS = 60 * SECOND_MS,
    HOUR_MS = 60 * MINUTE_MS,
    DAY_MS = 24 * HOUR_MS,
};

static const uint64_t duration_max_ms = (uint64_t)36525 * DAY_MS;

/* 0 for what is no unit. */
static uint64_t unit_ms(char unit)
{
    static const uint32_t units[] = {
        ['s'] = SECOND_MS, ['m'] = MINUTE_MS, ['h'] = HOUR_MS, ['d'] = DAY_MS};
    return (unsigned char)unit < COUNT_OF(units) ? units[(unsigned char)unit] : 0;
}

bool duration_parse(struct slice text, int64_t *ms, struct error *error)
{
    uint64_t total = 0;
    do {
        size_t digits = 0;
        while (digits < text.length && ascii_is_digit(text.data[digits]))
            digits++;
        uint64_t unit = digits && digits < text.length ? unit_ms(text.data[digits]) : 0;
        if (!unit)
            return error_set(error, "a duration is a whole number and a unit: 90s, 15m, 12h, 30d");
        uint64_t count = 0;
        if (!slice_to_number(slice_take(text, digits), (duration_max_ms - total) / unit, &count))
            return error_set(error, "a duration may be 100 years at most");
        total += count * unit;
        text = slice_drop(text, digits + 1);
    } while (text.length);

    *ms = (int64_t)total;
    return total || error_set(error, "a duration must be more than zero");
}

void duration_format(int64_t ms, char text[static DURATION_TEXT_SIZE])
{
    const char *unit = "dhms";
    while (unit[1] && (uint64_t)ms % unit_ms(*unit))
        unit++;
    (void)snprintf(text, DURATION_TEXT_SIZE, "%" PRIu64 "%c", (uint64_t)ms / unit_ms(*unit), *unit);
}

/* Steps over `format` if the text starts with it; else leaves everything as it was. */
static bool take_part(const char **text, const char *format, struct tm *parts)
{
    struct tm attempt = *parts;
    const char *rest = strptime(*text, format, &attempt);
    if (rest) {
        *text = rest;
        *parts = attempt;
    }
    return rest != NULL;
}

static int64_t take_fraction_ms(const char **text)
{
    int64_t ms = 0;
    if (**text != '.')
        return 0;
    for (int64_t weight = 100; ascii_is_digit(*++*text); weight /= 10)
        ms += (**text - '0') * weight;
    return ms;
}

/* RFC 3339, of which all but the date may be left out. With no zone it is UTC, as in the log. */
static bool parse_date(const char *text, int64_t *ms)
{
    struct tm parts = {0};
    int64_t fraction_ms = 0;
    if (!take_part(&text, "%Y-%m-%d", &parts))
        return false;
    if (take_part(&text, "T%H:%M", &parts) || take_part(&text, " %H:%M", &parts)) {
        if (take_part(&text, ":%S", &parts))
            fraction_ms = take_fraction_ms(&text);
        take_part(&text, "%z", &parts);
    }
    const struct tm typed = parts;
    *ms = (timegm(&parts) - typed.tm_gmtoff) * 1000 + fraction_ms;
    /* timegm would turn 30 February into a day in March. */
    return !*text && parts.tm_mday == typed.tm_mday;
}

bool moment_parse(const char *text, int64_t now_ms, int64_t *wall_ms, struct error *error)
{
    int64_t ago_ms = 0;
    if (parse_date(text, wall_ms))
        return true;
    if (!duration_parse(slice_of(text), &ago_ms, error))
        return error_set(error, "takes a duration (90s, 15m, 12h, 30d), a date (2026-01-31) or a "
                                "time (2026-01-31T09:30:00Z)");
    *wall_ms = now_ms - ago_ms;
    return true;
}

void moment_format(int64_t wall_ms, char text[static MOMENT_TEXT_SIZE])
{
    time_t seconds = wall_ms / SECOND_MS;
    struct tm parts;
    if (!gmtime_r(&seconds, &parts) ||
        !strftime(text, MOMENT_TEXT_SIZE, "%Y-%m-%dT%H:%M:%SZ", &parts))
        text[0] = '\0';
}
