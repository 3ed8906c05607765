/*
 * Finds where a container starts, at any offset and by content alone. Multipart bodies and other
 * framings that leave their parts as they are therefore need no reader of their own.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum container_kind {
    CONTAINER_GZIP,
    CONTAINER_ZLIB,
    CONTAINER_ZSTD,
    CONTAINER_XZ,
    CONTAINER_LZMA,
    CONTAINER_BZIP2,
    CONTAINER_LZ4,
    CONTAINER_SNAPPY,    /* in its framing format */
    CONTAINER_ZIP,       /* one entry, from its local header */
    CONTAINER_TAR,       /* one entry, from the magic inside its header */
    CONTAINER_PACK,      /* git's */
    CONTAINER_SIDE_BAND, /* the packets around a pack that a git server sends */
    CONTAINER_BASE64,    /* of any other kind */
    /* These are known, but not read. */
    CONTAINER_7Z,
    CONTAINER_RAR,
    CONTAINER_CAB,
    CONTAINER_LZIP,
    CONTAINER_LZOP,
    CONTAINER_COMPRESS,
    CONTAINER_DICTIONARY, /* the content codings dcb and dcz (RFC 9842) */
    CONTAINER_SQUASHFS,
    CONTAINER_LEGACY,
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
    bool is_certain; /* it is no chance and no constant in a program, so it may cause a refusal */
    size_t work;     /* what the false starts cost, in bytes */
};

struct surroundings {
    struct slice before; /* the bytes that precede the text, as far as they are at hand */
    bool is_start;       /* of a body, a message or a member */
    bool more_follows;
};

/* The first start in `text`. It may prove false, if it is not certain. */
struct signature signature_find(struct slice text, struct surroundings surroundings);
