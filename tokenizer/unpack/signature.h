/*
 * Finds where a container starts, at any offset and by content alone. Multipart bodies and other
 * framings that leave their parts as they are therefore need no reader of their own.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum container_kind {
    CONTAINER_GZIP,
    CONTAINER_ZSTD,
    CONTAINER_ZIP,    /* one entry, from its local header */
    CONTAINER_TAR,    /* one entry, from the magic inside its header */
    CONTAINER_PACK,   /* git's */
    CONTAINER_BASE64, /* of any other kind */
    /* These are known, but not read. */
    CONTAINER_XZ,
    CONTAINER_BZIP2,
    CONTAINER_7Z,
    CONTAINER_RAR,
    CONTAINER_LZ4,
};

enum signature_result {
    SIGNATURE_NONE, /* the offset is the text's end, or more must follow to tell */
    SIGNATURE_FOUND,
    SIGNATURE_TIRED, /* of false starts: search again from the offset */
};

struct signature {
    enum signature_result result;
    size_t offset; /* no container starts before it */
    enum container_kind kind;
    size_t work; /* what the false starts cost, in bytes */
};

/* The first start in `text`. Random bytes hold one in about 8 GB. */
struct signature signature_find(struct slice text, bool more_follows);
