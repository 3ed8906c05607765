/*
 * The system's roots, from the bundle and the folders that OpenSSL would use. OpenSSL would open a
 * folder's files during a handshake, which a confined process cannot. So all are read at the start.
 * Parsing them all would take longer than the rest of the start, so each is parsed when a peer's
 * chain first names it. Threads may share them.
 */
#pragma once

#include <openssl/x509.h>

#include "tokenizer/base/compiler.h"

struct system_roots;

/* The store must outlive them. What cannot be read is left out, as by OpenSSL. NULL without memory.
 */
MUST_CHECK struct system_roots *system_roots_read(X509_STORE *store);
void system_roots_free(struct system_roots **roots);

/* Adds to the store those that may be this certificate or its issuer. */
void system_roots_load_for(struct system_roots *roots, const X509 *certificate);
