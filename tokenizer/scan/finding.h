/* What a scan reports. A finding never holds scanned bytes. */
#pragma once

enum finding_kind {
    FINDING_SECRET,
    FINDING_SHORT_SECRET, /* too short to guard, so it went on */
    FINDING_PLACEHOLDER,
    FINDING_WRITE_BACK, /* what stood in for a secret, on its way back to where that came from */
    FINDING_CREDENTIAL, /* not registered: its name is that of its shape */
    FINDING_UNREADABLE_CONTAINER, /* damaged, encrypted or of a kind that is not read; no name */
    FINDING_UNREADABLE_CODING,    /* a response did not decode as labelled; no name */
};

struct finding {
    enum finding_kind kind;
    const char *name;     /* of the matcher's entry; alive during the report only */
    const char *encoding; /* "plain", "base64", ...; alive during the report only */
};

/* The same finding may be reported more than once. `report` may be NULL. */
struct finding_sink {
    void (*report)(void *context, const struct finding *finding);
    void *context;
};

/* The name in audit records. */
const char *finding_kind_name(enum finding_kind kind);
