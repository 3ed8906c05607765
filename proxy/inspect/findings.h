/* What the scans of one exchange found, and where. Start it as {0}. */
#pragma once

#include "proxy/audit/writer.h"
#include "tokenizer/scan/finding.h"

enum {
    FINDINGS_MAX = AUDIT_FINDINGS_MAX,
    FINDING_NAME_SIZE = 144,
    FINDING_ENCODING_SIZE = 96
};

enum finding_place {
    PLACE_HOST,
    PLACE_TARGET,
    PLACE_REQUEST_HEADER,
    PLACE_REQUEST_BODY,
    PLACE_REQUEST_TRAILER,
    PLACE_RESPONSE_STATUS,
    PLACE_RESPONSE_HEADER,
    PLACE_RESPONSE_BODY,
    PLACE_RESPONSE_TRAILER,
};

struct placed_finding {
    enum finding_kind kind;
    char name[FINDING_NAME_SIZE]; /* a copy, since a stream may outlive the matcher; or empty */
    enum finding_place place;
    const char *field; /* where its value starts, or NULL */
    char encoding[FINDING_ENCODING_SIZE];
};

struct findings {
    struct placed_finding *items;
    size_t count;
    size_t short_count; /* of those, the secrets too short to guard */
};

/* A sink's context: the scan that reports to it looks at `place`, and there at field `field`. */
struct finder {
    struct findings *findings;
    enum finding_place place;
    const char *field;
};

struct finding_sink finder_sink(struct finder *finder);
const char *place_name(enum finding_place place);

/* A placeholder that was swapped did what it is for. */
void findings_forget_placeholder(struct findings *findings, const char *name,
                                 enum finding_place place, const char *field);
/* The latest of a kind, or NULL. */
const struct placed_finding *findings_last(const struct findings *findings, enum finding_kind kind);
/* Returns how many. They point into `findings`. */
size_t findings_for_record(const struct findings *findings,
                           struct audit_finding out[static FINDINGS_MAX]);
void findings_release(struct findings *findings);
