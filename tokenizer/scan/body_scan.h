/*
 * A sieve for a stream's own bytes and a nest for its containers: what the sieve releases goes on
 * once the nest has cleared it too. Here GUARD_BUSY means only that nothing is wrong.
 */
#pragma once

#include "tokenizer/scan/archive_scan.h"

enum {
    /* A step of a guard ends once it has handled this many bytes. */
    GATE_STEP_WORK = 128 * 1024,
    /* A turn counts for this many, however idle. */
    GATE_TURN_WORK = 1024,
};

/* It must not move. */
struct gate {
    const struct guard_options *options;
    struct scan_rules rules; /* the sieve's */
    struct stream_scan stream_scan;
    bool opens_containers;
    struct archive_scan archive_scan;
    struct held waiting; /* the last of what the sieve has released */
    const char *problem; /* as guard_problem, or NULL */
};

/* Whether a guard with these options looks inside containers. */
bool gate_should_open(const struct guard_options *options);

/* The options must outlive the gate. One that is all zeros may be released. */
void gate_init(struct gate *gate, const struct guard_options *options, bool masks,
               bool opens_containers);
void gate_release(struct gate *gate);

/* As stream_scan_feed, for a gate that is not busy. `received` is that of archive_scan_feed. */
MUST_CHECK enum guard_status gate_feed(struct gate *gate, struct slice piece,
                                       enum stream_scan_edge edge, uint64_t received,
                                       struct buffer *output);

bool gate_is_busy(const struct gate *gate);
/* A bounded turn of a busy gate, whose cost in bytes is added to `work`. */
MUST_CHECK enum guard_status gate_turn(struct gate *gate, struct buffer *output, size_t *work);

/* As guard_holds_back. */
bool gate_holds_back(const struct gate *gate);

/* How much of the stream is judged, and may go on. */
uint64_t gate_cleared(const struct gate *gate);
