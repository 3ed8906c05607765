/* Looking at a TLS client's first words without answering them. */
#pragma once

#include "proxy/net/io.h"
#include "tokenizer/base/slice.h"

enum {
    HELLO_MAX = 16 * 1024,
    HELLO_NAME_SIZE = 256
};

/* Whether a stream that starts with these bytes, at least one, is TLS. */
bool hello_starts(struct slice bytes);

/*
 * Of a stream's first bytes, at least one. IO_CLOSED if they are not TLS, and IO_WAIT if more are
 * needed. After IO_OK, `name` is the ClientHello's SNI, or empty.
 */
MUST_CHECK enum io hello_read_name(struct slice bytes, char name[static HELLO_NAME_SIZE]);
