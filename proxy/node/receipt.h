/*
 * The receipt with which `run` ends: what its proxy found, refused and let through. Whatever the
 * command does, it takes bounded memory and about a dozen lines.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "tokenizer/base/text_list.h"

enum {
    RECEIPT_MAX = 256 * 1024
};

/* All that this points to must outlive the receipt. */
struct receipt_options {
    const char *agent; /* whose name is the run's */
    bool quiet;        /* only leaks, findings and refusals are printed */
    /*
     * May be NULL. A refusal that one of these patterns matches, read as a deny's, is left out,
     * unless the request held a secret or a credential. A DNS lookup matches by its host alone.
     */
    const struct text_list *quiet_patterns;
    /*
     * May be NULL. It names the preset that would allow a refused destination, or returns NULL. It
     * is called on the proxy's threads, one at a time. A DNS lookup is given as HTTPS on port 443.
     */
    const char *(*preset_for)(void *context, const struct destination *destination);
    void *context;
};

struct receipt;

MUST_CHECK struct receipt *receipt_new(const struct receipt_options *options, struct error *error);
/* Accepts NULL; fits SCOPED. */
void receipt_free(struct receipt **receipt);

/* On any thread. */
void receipt_note(struct receipt *receipt, const struct audit_request *request);
/* Once no thread notes any more. It appends nothing if a quiet one has nothing to say. */
void receipt_write(struct receipt *receipt, struct buffer *out);
