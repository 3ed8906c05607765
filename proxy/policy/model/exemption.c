#include "proxy/policy/model/exemption.h"

#include <inttypes.h>
#include <stdio.h>

#include "tokenizer/base/buffer.h"

enum {
    EXEMPTION_TEXT_MAX = 2048
};

/*
 * The text is [UID@]DESTINATION:END PERSON, with the end in milliseconds. One that names no
 * destination is for nobody, since no subject is without one.
 */
struct exemption exemption_read(const char *text)
{
    struct slice person = slice_of(text);
    struct slice subject = slice_cut(&person, ' ');
    size_t end_at = subject.length;
    while (end_at && subject.data[end_at - 1] != ':')
        end_at--;
    uint64_t end_ms = 0;
    if (!end_at || !slice_to_number(slice_drop(subject, end_at), INT64_MAX, &end_ms))
        return (struct exemption){0};
    struct exemption exemption = {.destination = slice_take(subject, end_at - 1),
                                  .person = person.length ? person.data : "",
                                  .end_ms = (int64_t)end_ms};
    if (slice_contains(exemption.destination, SLICE("@")))
        exemption.agent_uid = slice_cut(&exemption.destination, '@');
    return exemption;
}

static bool is_for(struct exemption exemption, struct exemption_subject subject)
{
    return slice_equal(exemption.agent_uid, slice_of(subject.agent_uid)) &&
           slice_equal(exemption.destination, slice_of(subject.destination));
}

void exemption_name_destination(const struct destination *destination,
                                char name[static EXEMPTION_DESTINATION_SIZE])
{
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&destination->host, destination->port, authority);
    (void)snprintf(name, EXEMPTION_DESTINATION_SIZE, "%s://%s", scheme_name(destination->scheme),
                   authority);
}

struct exemption exemption_find(const struct text_list *exemptions,
                                struct exemption_subject subject, int64_t now_ms)
{
    for (size_t i = 0; i < exemptions->count; i++) {
        struct exemption exemption = exemption_read(exemptions->items[i]);
        if (now_ms < exemption.end_ms && is_for(exemption, subject))
            return exemption;
    }
    return (struct exemption){0};
}

bool exemption_issue(struct text_list *exemptions, struct exemption_subject subject,
                     const char *person, int64_t now_ms, int64_t duration_ms, struct error *error)
{
    for (size_t i = exemptions->count; i--;) {
        struct exemption exemption = exemption_read(exemptions->items[i]);
        if (now_ms >= exemption.end_ms || is_for(exemption, subject))
            text_list_remove(exemptions, exemptions->items[i]);
    }
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(EXEMPTION_TEXT_MAX);
    if (subject.agent_uid)
        buffer_printf(&text, "%s@", subject.agent_uid);
    buffer_printf(&text, "%s:%" PRId64 " %s", subject.destination, now_ms + duration_ms, person);
    const char *written = buffer_string(&text);
    return (!text.failed && text_list_append(exemptions, written)) || error_no_memory(error);
}
