/*
 * What secrets, agents and rules have in common as records of the store.
 *
 * A record is a plain struct that owns its strings (from malloc) and lists. Get one or make one,
 * change its fields, put it, and release it. A put validates everything first, so callers need not.
 * A get of what does not exist is an error that says so. Release is safe on {0} and after a
 * failure.
 */
#pragma once

#include "proxy/store/store.h"
#include "tokenizer/base/text_list.h"

enum {
    RECORD_NAME_LENGTH_MAX = 128,
    RECORD_UID_SIZE = 33,
};

struct record {
    char *name;                /* a rule's is its id */
    char uid[RECORD_UID_SIZE]; /* random: a name that is removed and added again is another thing */
    int64_t created_ms;
};

/* `noun` is for the error, which does not quote the name. */
MUST_CHECK bool record_check_name(const char *noun, const char *name, struct error *error);

/* Replaces an owned string with a copy of `text`, which may be NULL. */
MUST_CHECK bool record_set_text(char **field, const char *text, struct error *error);

/* Whether an `expires_ms`, in which 0 means never, has come. */
bool record_is_expired(int64_t expires_ms, int64_t now_ms);
