/*
 * Finds the `begin` lines that lie behind a reader: the one that an `end` belongs to, and those
 * that a writer left without an end. So a cursor need not list the requests that are open.
 */
#pragma once

#include "proxy/audit/files/source.h"

/* Set `source.folder` and `known`, zero the rest, and release it. */
struct audit_pairing {
    struct audit_source source;
    const struct audit_catalog *known; /* the store's, for the spans that spare reading a file */
    struct audit_recent *recent;
    uint64_t work; /* about how many bytes it has read */
};

struct audit_begin {
    char id[AUDIT_ID_LENGTH + 1];
    struct audit_place place;
    struct audit_place release; /* no place unless it was held, and then let go */
};

/* It owns `begins`. */
struct audit_unended {
    struct audit_begin *begins;
    size_t count, capacity;
    bool is_earliest; /* no earlier file holds any of that writer's */
};

void audit_pairing_release(struct audit_pairing *pairing);

/* Keeps a `begin` at hand for a while. Forgetting one costs only time. */
void audit_pairing_remember(struct audit_pairing *pairing, const struct audit_name *chain,
                            struct slice text, struct audit_place place);
/*
 * The `begin` with this id, before `limit` and in no file before `first`. `*text` lives until the
 * next call, and is empty if there is none.
 */
MUST_CHECK bool audit_pairing_find(struct audit_pairing *pairing, const struct audit_name *first,
                                   struct slice id, struct audit_place limit, struct slice *text,
                                   struct audit_place *place, struct error *error);
/*
 * Of the writer whose lines reach up to `limit`, the begins in one file that have no end, in the
 * file's order. They replace what `unended` held.
 */
MUST_CHECK bool audit_pairing_list_unended(struct audit_pairing *pairing,
                                           const struct audit_name *file, struct audit_place limit,
                                           struct audit_unended *unended, struct error *error);
