/*
 * Boils a segment of an audit file down to a summary: a row for all the requests that have the same
 * keys (see split.h) and lie in the same step of time, and what must be joined with other segments.
 * A summary depends on no filter. It is flat bytes, in a buffer that the caller owns.
 */
#pragma once

#include "proxy/audit/files/source.h"
#include "proxy/audit/files/split.h"

enum {
    /* A segment ends with the line that reaches the next multiple of this in its file. */
    AUDIT_SEGMENT_SIZE = 8 << 20
};

/* There is room even if each line is as short as it can be and still get a part. */
#define AUDIT_SUMMARY_BUFFER BUFFER_UP_TO(16 * AUDIT_SEGMENT_SIZE)

/* The first thing in a summary. */
struct audit_summary {
    uint64_t end_offset; /* where the next segment starts */
    bool ends_file;
    bool is_cut_short;      /* since the file is missing or cannot be unpacked */
    struct audit_span span; /* of the rows; with none, it ends before it starts */
    uint64_t damaged_lines; /* that have no time to be judged by */
};

/* Those after the first kind come in the order of their lines. */
enum audit_part_kind {
    AUDIT_PART_ROW,
    AUDIT_PART_BEGIN,   /* whose end, if it has one, is a later part or in a later segment */
    AUDIT_PART_END,     /* whose beginning, likewise, is earlier */
    AUDIT_PART_RELEASE, /* it stands for that end while there is none */
    AUDIT_PART_STOP,    /* a writer stopped or died, so no request that is open will end */
    AUDIT_PART_SPENT,   /* never in a finished summary: a beginning that is done with */
};

struct audit_part {
    enum audit_part_kind kind;
    uint32_t start_length, end_length; /* of the keys of a record's first line and of its `end` */
    char id[AUDIT_ID_LENGTH + 1];      /* of a beginning or an end */
    uint64_t count;                    /* of records */
    int64_t newest_ms;
    struct audit_amounts amounts;
    char keys[]; /* the one and then the other */
};

/* Only records of this period are kept. No row spans a multiple of `step_ms`, unless that is 0. */
struct audit_grain {
    int64_t since_ms, until_ms, step_ms;
};

/* It holds the scratch memory for making summaries. One thread at a time may use it. */
struct audit_summarizer;

MUST_CHECK struct audit_summarizer *audit_summarizer_new(struct error *error);
void audit_summarizer_free(struct audit_summarizer **summarizer);

/* Replaces what `summary` held. `offset` is the start of a line. */
MUST_CHECK bool audit_summarize(struct audit_summarizer *summarizer, struct audit_source *source,
                                const struct audit_name *name, uint64_t offset,
                                struct audit_grain grain, struct buffer *summary,
                                struct error *error);

/* These give views, which last until the buffer changes. */
const struct audit_summary *audit_summary_head(const struct buffer *summary);
/* The part after `part`, or the first for NULL. NULL after the last. */
const struct audit_part *audit_summary_next(const struct buffer *summary,
                                            const struct audit_part *part);

struct slice audit_part_start(const struct audit_part *part);
struct slice audit_part_end(const struct audit_part *part);
/* With its keys. */
size_t audit_part_size(const struct audit_part *part);
