/*
 * A secret's record as its kind sees it. The kinds themselves, and all that reads a value, are in
 * tokenizer/credential. This adds the checks that need the rest of the record.
 */
#pragma once

#include "proxy/base/reason.h"
#include "proxy/policy/model/secret_record.h"
#include "tokenizer/credential/credential.h"
#include "tokenizer/credential/mistake.h"

/* What a kind says of a request that would use one of its secrets. */
struct kind_verdict {
    enum reason reason;  /* REASON_NONE: it may go on */
    const char *message; /* of a refusal; static text for the agent */
    /* Hold all of the body. If there is one, the request is judged again with BODY_WHOLE. */
    bool signs_body;
    bool signs_masked_body; /* the same, but only where a leak would be masked */
    bool masks_leaks;       /* as --on-leak mask does */
};

/* A record names only a kind that exists, once it has been put or is in a snapshot. */
const struct kind *kind_of(const struct secret_record *secret);

/* Checks the record's kind and its options. */
MUST_CHECK bool kind_check(const struct secret_record *secret, struct error *error);
/* Only each option by itself. */
MUST_CHECK bool kind_check_options(const struct secret_record *secret, struct error *error);
/*
 * Checks the options that are not among `stored` against what this version knows, such as the
 * regions of AWS. A stored option is left alone, since it may be older or newer than that.
 */
MUST_CHECK bool kind_check_new_options(const struct secret_record *secret,
                                       const struct text_list *stored, struct error *error);
/* Adds a value as a person typed it. False without memory. */
MUST_CHECK bool kind_add_option(struct secret_record *secret, const char *name, const char *value);

/* Whether destinations follow from the kind's options, for a secret that is given no --host. */
bool kind_has_hosts(const struct kind *kind);
MUST_CHECK bool kind_list_hosts(const struct secret_record *secret, struct text_list *hosts,
                                struct error *error);
/* Adds NAME=VALUE for each variable that an agent needs beside the placeholder's. */
MUST_CHECK bool kind_add_variables(const struct secret_record *secret, struct text_list *variables);

/* `name` may be NULL. The result borrows from the record. */
struct mistake_context kind_mistake_context(const struct secret_record *secret, const char *name,
                                            unsigned excused);
/* What is to be stored for a new value, which the caller frees. One that has expired is refused. */
MUST_CHECK struct secret *kind_accept(const struct secret_record *secret,
                                      const struct secret *given, int64_t now_ms,
                                      struct error *error);
/* When the stored value says that it expires; 0 if it does not say, or cannot be read. */
int64_t kind_value_expiry_ms(const struct secret_record *secret);

/* The key borrows from the record. Release it either way. */
MUST_CHECK bool kind_key_read(struct kind_key *key, const struct secret_record *secret,
                              const struct secret *value, struct error *error);
