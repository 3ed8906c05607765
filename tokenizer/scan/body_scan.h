/*
 * Scans a body that has no content coding, or has been decoded: its own bytes as a stream, and the
 * containers in it, however deep. What the stream's scan releases goes on only once all that a
 * receiver could unpack from it has been scanned too. A secret in a container cannot be masked, so
 * it always stops the body. Here GUARD_BUSY means only that nothing is wrong.
 */
#pragma once

#include "tokenizer/scan/held.h"
#include "tokenizer/scan/stream_scan.h"
#include "tokenizer/unpack/container.h"

enum {
    /* An image in a CI artifact can be ten deep: zip, tar.gz, layer, package, jar in a jar. */
    ARCHIVE_SCAN_DEPTH_MAX = 24,
    /* Input that may wait for a verdict. The longest honest wait is for LZ4's block of 4 MiB. */
    ARCHIVE_SCAN_WAITING_MAX = 16 * 1024 * 1024,
    /* A step of a guard ends once it has handled this many bytes. */
    BODY_SCAN_STEP_WORK = 128 * 1024,
    /* A turn counts for this many, however idle. */
    BODY_SCAN_TURN_WORK = 1024,
};

/* The stream itself, or one member of a container in the layer outside it. */
struct archive_layer {
    struct archive_layer *outer, *inner;
    enum container_kind source; /* of which this is a member */
    size_t depth;
    struct stream_scan stream;

    struct held window;
    /* Offsets in the layer: of the window, and of the first byte that is not read, not scanned. */
    uint64_t start, read, scanned;
    uint64_t message; /* where the latest message began */
    bool ended, has_work;

    struct container *container; /* the one being read, or NULL while searching */
    enum container_kind kind;
    bool is_certain;
    uint64_t retry; /* where the search resumes if that proves unreadable */

    /*
     * Offsets in the outermost stream. Nothing that is yet to come to this layer is decoded from
     * bytes before `origin`, and nothing that its container has yet to give from bytes before
     * `pending`.
     */
    uint64_t origin, pending;
    /* For a decoder that lags: the next value of `pending`, once it is well past `mark_read`. */
    uint64_t mark, mark_read;
};

/* It points into itself, so it must not move. */
struct archive_scan {
    struct archive_layer top;
    struct scan_rules rules; /* for members: their findings gain the path, and go on to `sink` */
    struct finding_sink sink;
    const struct archive_layer *scanning;
    unsigned kinds_reported;
    uint64_t received, expanded;
    /*
     * A length of the stream in which all that a decoder could find has been scanned. Never falls.
     * GUARD_SILENCE also clears what cannot be decoded yet, such as half a zstd block.
     */
    uint64_t cleared;
    bool paused;
    bool passes_unopened; /* a container that cannot be opened is no reason to refuse */
    bool is_archive;      /* the stream, or its latest message, is one compressed file or pack */
    const char *problem;  /* as guard_problem, or NULL */
};

/* It must not move. */
struct body_scan {
    const struct guard_options *options;
    struct scan_rules rules; /* those of `stream` */
    struct stream_scan stream;
    bool opens_containers;
    struct archive_scan archive;
    struct held waiting; /* the last of what `stream` has released */
    const char *problem; /* as guard_problem, or NULL */
};

/* Whether a guard with these options looks inside containers. */
bool body_scan_should_open(const struct guard_options *options);

/* The options must outlive the scan. One that is all zeros may be released. */
void body_scan_init(struct body_scan *scan, const struct guard_options *options, bool masks,
                    bool opens_containers);
void body_scan_release(struct body_scan *scan);

/*
 * As stream_scan_feed, for a scan that is not busy and at most GUARD_WHOLE_MAX bytes. `received` is
 * how many bytes the sender has spent so far, against which expansion is measured.
 */
MUST_CHECK enum guard_status body_scan_feed(struct body_scan *scan, struct slice piece,
                                            enum guard_edge edge, uint64_t received,
                                            struct buffer *output);

bool body_scan_is_busy(const struct body_scan *scan);
/* A bounded turn of a busy scan, whose cost in bytes is added to `work`. */
MUST_CHECK enum guard_status body_scan_turn(struct body_scan *scan, struct buffer *output,
                                            size_t *work);

/* As guard_holds_back. */
bool body_scan_holds_back(const struct body_scan *scan);

/* How much of the stream is judged, and may go on. */
uint64_t body_scan_cleared(const struct body_scan *scan);
