/*
 * Writes trusted certificates in Java's JKS format, since Java reads no PEM. Its other format,
 * PKCS #12, marks trust with an attribute that OpenSSL 3.0 cannot set.
 */
#pragma once

#include "tokenizer/base/buffer.h"

/* Start it with a cap on `entries`. */
struct java_store {
    struct buffer entries;
    uint32_t count;
};

void java_store_add(struct java_store *store, struct slice der);
/* Appends the whole file. Its password is Java's customary "changeit". */
MUST_CHECK bool java_store_write(const struct java_store *store, struct buffer *out);
void java_store_release(struct java_store *store);
