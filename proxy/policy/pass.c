#include "proxy/policy/pass.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    PASS_TEXT_SIZE = PASS_SUBJECT_SIZE + sizeof ":9223372036854775807"
};

struct pass {
    struct slice subject;
    bool is_valid;
};

/* The text is SUBJECT:END, with the end in milliseconds. A subject may hold colons too. */
static struct pass read_pass(const char *text, int64_t now_ms)
{
    const char *colon = strrchr(text, ':');
    uint64_t end_ms = 0;
    if (!colon || !slice_to_number(slice_of(colon + 1), INT64_MAX, &end_ms))
        return (struct pass){0};
    return (struct pass){{text, (size_t)(colon - text)}, now_ms < (int64_t)end_ms};
}

void pass_name_destination(const struct destination *destination,
                           char subject[static PASS_SUBJECT_SIZE])
{
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&destination->host, destination->port, authority);
    (void)snprintf(subject, PASS_SUBJECT_SIZE, "%s://%s", scheme_name(destination->scheme),
                   authority);
}

bool pass_is_held(const struct text_list *passes, const char *subject, int64_t now_ms)
{
    for (size_t i = 0; i < passes->count; i++) {
        struct pass pass = read_pass(passes->items[i], now_ms);
        if (pass.is_valid && slice_equal(pass.subject, slice_of(subject)))
            return true;
    }
    return false;
}

bool pass_issue(struct text_list *passes, const char *subject, int64_t now_ms, int64_t duration_ms,
                struct error *error)
{
    for (size_t i = passes->count; i--;) {
        struct pass pass = read_pass(passes->items[i], now_ms);
        if (!pass.is_valid || slice_equal(pass.subject, slice_of(subject)))
            text_list_remove(passes, passes->items[i]);
    }
    char text[PASS_TEXT_SIZE];
    (void)snprintf(text, sizeof text, "%s:%" PRId64, subject, now_ms + duration_ms);
    return text_list_append(passes, text) || error_set(error, "out of memory");
}
