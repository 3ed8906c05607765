#include "proxy/policy/model/exemption.h"

#include <inttypes.h>
#include <stdio.h>

#include "tokenizer/base/buffer.h"

enum {
    EXEMPTION_TEXT_MAX = 2048
};

struct pass {
    struct slice agent_uid, destination;
    const char *person;
    bool is_valid;
};

/*
 * The text is [UID@]DESTINATION:END PERSON, with the end in milliseconds. A pass that names no
 * destination is for nobody, since no subject is without one.
 */
static struct pass read_pass(const char *text, int64_t now_ms)
{
    struct slice person = slice_of(text);
    struct slice subject = slice_cut(&person, ' ');
    size_t end_at = subject.length;
    while (end_at && subject.data[end_at - 1] != ':')
        end_at--;
    uint64_t end_ms = 0;
    if (!end_at || !slice_to_number(slice_drop(subject, end_at), INT64_MAX, &end_ms))
        return (struct pass){0};
    struct pass pass = {.destination = slice_take(subject, end_at - 1),
                        .person = person.length ? person.data : "",
                        .is_valid = now_ms < (int64_t)end_ms};
    if (slice_contains(pass.destination, SLICE("@")))
        pass.agent_uid = slice_cut(&pass.destination, '@');
    return pass;
}

static bool is_for(struct pass pass, struct exemption_subject subject)
{
    return slice_equal(pass.agent_uid, slice_of(subject.agent_uid)) &&
           slice_equal(pass.destination, slice_of(subject.destination));
}

void exemption_name_destination(const struct destination *destination,
                                char name[static EXEMPTION_DESTINATION_SIZE])
{
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&destination->host, destination->port, authority);
    (void)snprintf(name, EXEMPTION_DESTINATION_SIZE, "%s://%s", scheme_name(destination->scheme),
                   authority);
}

const char *exemption_find(const struct text_list *passes, struct exemption_subject subject,
                           int64_t now_ms)
{
    for (size_t i = 0; i < passes->count; i++) {
        struct pass pass = read_pass(passes->items[i], now_ms);
        if (pass.is_valid && is_for(pass, subject))
            return pass.person;
    }
    return NULL;
}

bool exemption_issue(struct text_list *passes, struct exemption_subject subject, const char *person,
                     int64_t now_ms, int64_t duration_ms, struct error *error)
{
    for (size_t i = passes->count; i--;) {
        struct pass pass = read_pass(passes->items[i], now_ms);
        if (!pass.is_valid || is_for(pass, subject))
            text_list_remove(passes, passes->items[i]);
    }
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(EXEMPTION_TEXT_MAX);
    if (subject.agent_uid)
        buffer_printf(&text, "%s@", subject.agent_uid);
    buffer_printf(&text, "%s:%" PRId64 " %s", subject.destination, now_ms + duration_ms, person);
    const char *written = buffer_string(&text);
    return (!text.failed && text_list_append(passes, written)) || error_set(error, "out of memory");
}
