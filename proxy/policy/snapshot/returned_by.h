/*
 * Which hosts have returned a secret, and what the agent got in its place. An agent that reads a
 * document there and writes it back would otherwise overwrite the secret with that stand-in.
 *
 * A note is "HOST" for the placeholder, or "HOST as XXXX" for the start of a mask. Notes are in the
 * secret's record, so that they hold for every agent and process, and after a restart.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/policy/snapshot/snapshot.h"

enum {
    RETURNS_PER_SECRET_MAX = 64, /* past this, the oldest makes way */
    RETURN_MASK_MAX = 16,
    RETURN_NOTE_SIZE = AUTHORITY_TEXT_SIZE + sizeof " as " + RETURN_MASK_MAX,
};

/* `mask` is empty for the placeholder. */
void returns_format(const struct destination *destination, struct slice mask,
                    char note[static RETURN_NOTE_SIZE]);
/* The text that stood in for the secret. It points into one of the two. */
struct slice returns_stand_in(const struct secret_record *secret, const char *note);

typedef bool returns_visitor(void *context, const struct secret_record *secret, const char *note);
/* Visits the notes on that destination until a visitor returns false, and then returns false. */
MUST_CHECK bool returns_each(const struct snapshot *snapshot, const struct destination *destination,
                             returns_visitor *visit, void *context);
