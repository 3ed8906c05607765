/* What an operator can do with finished files. Writers and readers may be at work meanwhile. */
#pragma once

#include "proxy/audit/files/catalog.h"
#include "proxy/audit/files/progress.h"

struct audit_haul {
    uint64_t files;
    uint64_t bytes_before, bytes_after;
    uint64_t doubted; /* files that a pruning left, since damage hides their age */
    uint64_t spared;  /* and those that it left for want of an inode */
};

/* Adds what it has done to `haul`, even if it then fails. */
MUST_CHECK bool audit_compress(const struct home *home, struct audit_progress progress,
                               struct audit_haul *haul, struct error *error);

/* The log's files, with the folder's lock. Start it with `lock` at -1. */
struct audit_retention {
    int lock;
    struct audit_catalog present, known;
};

MUST_CHECK bool audit_retention_take(struct audit_retention *shelf, const struct home *home,
                                     struct error *error);
/* Reads both catalogs again. */
MUST_CHECK bool audit_retention_list(struct audit_retention *shelf, const struct home *home,
                                     struct error *error);
void audit_retention_release(struct audit_retention *shelf);

/* The span is zeros for a file that is missing, or cannot be unpacked. */
MUST_CHECK bool audit_retention_measure(const struct home *home, const struct audit_name *name,
                                        struct audit_span *span, struct error *error);

enum audit_room {
    AUDIT_ROOM_ENOUGH,
    AUDIT_ROOM_SHORT,
    AUDIT_ROOM_NO_INODE,
};

/* On the log's disk. The caller has taken the shelf. */
enum audit_room audit_retention_room(const struct home *home);

/* Holds off pruning until the result is closed. It is -1 if the folder cannot be locked. */
MUST_CHECK int audit_retention_steady(const char *folder);
