/*
 * Looks inside the containers of one stream, and inside theirs. The stream's own bytes are for a
 * sieve to scan. A secret in a container cannot be masked, so it always stops the stream.
 */
#pragma once

#include "tokenizer/scan/held.h"
#include "tokenizer/scan/stream_scan.h"
#include "tokenizer/unpack/container.h"

enum {
    /* An image in a CI artifact can be ten deep: zip, tar.gz, a layer, a package, a jar in a jar.
     */
    ARCHIVE_SCAN_DEPTH_MAX = 24,
    /* Input that may wait for a verdict. The longest honest wait is for LZ4's block of 4 MiB. */
    ARCHIVE_SCAN_WAITING_MAX = 16 * 1024 * 1024,
};

/* The stream itself, or one member of a container in the layer outside it. */
struct layer {
    struct layer *outer, *inner;
    enum container_kind source; /* of which this is a member */
    size_t depth;
    struct stream_scan stream_scan;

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
     * Offsets in the outermost stream. What is yet to come to this layer owes nothing to the bytes
     * before `origin`; what the container has yet to give, nothing to those before `pending`.
     */
    uint64_t origin, pending;
    /* For a decoder that lags: the next value of `pending`, once it is well past `mark_read`. */
    uint64_t mark, mark_read;
};

/* It points into itself, so it must not move. */
struct archive_scan {
    struct layer top;
    struct scan_rules rules; /* for members: their findings gain the path, and go on to `sink` */
    struct finding_sink sink;
    const struct layer *scanning;
    unsigned kinds_reported;
    uint64_t received, expanded, cleared;
    bool paused;
    bool passes_unopened; /* a container that cannot be opened is no reason to refuse */
    bool is_archive;      /* the stream, or its latest message, is one compressed file or pack */
    const char *problem;  /* as guard_problem, or NULL */
};

void archive_scan_init(struct archive_scan *archive_scan, const struct guard_options *options);
void archive_scan_release(struct archive_scan *archive_scan);

/*
 * For a nest that is not busy: at most GUARD_WHOLE_MAX more bytes. `received` is how many bytes
 * the sender has spent so far, against which expansion is measured. False without memory.
 */
MUST_CHECK bool archive_scan_feed(struct archive_scan *archive_scan, struct slice piece,
                                  enum stream_scan_edge edge, uint64_t received);

bool archive_scan_is_busy(const struct archive_scan *archive_scan);
/* A bounded turn of a busy nest, whose cost in bytes is added to `work`. GUARD_BUSY, or final. */
MUST_CHECK enum guard_status archive_scan_turn(struct archive_scan *archive_scan, size_t *work);

/*
 * A length of the stream in which all that a decoder could find has been scanned. Never falls.
 * STREAM_SCAN_SILENCE also clears what cannot be decoded yet, such as half a zstd block.
 */
uint64_t archive_scan_cleared(const struct archive_scan *archive_scan);
