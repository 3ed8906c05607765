#include "proxy/policy/snapshot/returned_by.h"

#include <stdio.h>

#define SEPARATOR " as "

/* A site is the same over HTTP and HTTPS, so the usual ports are left out. */
static void format_host(const struct destination *destination,
                        char text[static AUTHORITY_TEXT_SIZE])
{
    bool is_usual = destination->port == 80 || destination->port == 443;
    authority_format(&destination->host, is_usual ? 0 : destination->port, text);
}

void returns_format(const struct destination *destination, struct slice mask,
                    char note[static RETURN_NOTE_SIZE])
{
    char host[AUTHORITY_TEXT_SIZE];
    format_host(destination, host);
    mask = slice_take(mask, RETURN_MASK_MAX);
    (void)snprintf(note, RETURN_NOTE_SIZE, "%s%s%.*s", host, mask.length ? SEPARATOR : "",
                   SLICE_ARGS(mask));
}

struct slice returns_stand_in(const struct secret_record *secret, const char *note)
{
    struct slice text = slice_of(note);
    struct slice mask = slice_drop(text, slice_find_byte(text, ' ') + SLICE(SEPARATOR).length);
    return mask.length ? mask : slice_of(secret->placeholder);
}

bool returns_each(const struct snapshot *snapshot, const struct destination *destination,
                  returns_visitor *visit, void *context)
{
    if (!snapshot_has(snapshot, FEATURE_RETURN))
        return true;
    char host[AUTHORITY_TEXT_SIZE];
    format_host(destination, host);
    const struct index_entry *after = NULL;
    const char *note = NULL;
    for (const struct secret_record *secret;
         (secret = snapshot_next_return(snapshot, slice_of(host), &after, &note));) {
        if (!visit(context, secret, note))
            return false;
    }
    return true;
}
