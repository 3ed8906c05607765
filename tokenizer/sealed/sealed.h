/*
 * Secrets that the client brings along, sealed, in the format of Fly.io's tokenizer: a JSON object
 * that says who may use it, with which hosts, and which processor puts it into the request.
 * docs/fly-tokenizer.md has the format. Nothing here does I/O, and no error quotes a value.
 */
#pragma once

#include "tokenizer/credential/aws.h"
#include "tokenizer/crypto/box.h"
#include "tokenizer/scan/scan.h"

#define SEALED_HEADER SLICE("Proxy-Tokenizer")

enum {
    SEALED_STEPS_MAX = 8 /* processors in one request */
};

/* The opened secrets of one request. It owns all that they hold, and wipes it. */
struct sealed;
struct destination;

enum sealed_fault {
    SEALED_OK,
    SEALED_INVALID,
    SEALED_BAD_REQUEST,
    SEALED_UNAUTHENTICATED,
    SEALED_MISDIRECTED,
    SEALED_UNSIGNABLE,
    SEALED_NO_MEMORY,
};

/* Its text is safe to show the client. */
struct sealed_error {
    enum sealed_fault fault;
    struct error error;
};

enum sealed_match {
    SEALED_MALFORMED,
    SEALED_DIFFERS,
    SEALED_MATCHES,
};

/*
 * What the policy decides while a secret is read. It is shown only the settings that say where the
 * secret may go, never a key or a token. With a NULL destination, nothing matches.
 */
struct sealed_policy {
    enum sealed_match (*match_host)(struct slice host, const struct destination *destination);
    enum sealed_match (*match_pattern)(struct slice pattern, const struct destination *destination);
    /* Of the URL's host. It sets `target` to the rest. */
    enum sealed_match (*match_url)(struct slice url, const struct destination *destination,
                                   struct slice *target);
    /* Whether a header of this name makes a server read the request as another. */
    bool (*is_override)(struct slice name);
};

/* One request. Its heads must outlive what is opened for it. */
struct sealed_use {
    const struct http_head *head;
    const struct http_head *connect; /* the fields of its CONNECT, or NULL */
    const struct destination *destination;
    const char *host; /* the destination, as allowed_hosts would name it */
    struct slice target;
};

/*
 * Opens each secret, and checks that the client may use it for this request. Of a CONNECT, only
 * the client and the host are checked. NULL, with the error set, for a refusal.
 */
MUST_CHECK struct sealed *sealed_open(const struct open_key *key,
                                      const struct sealed_policy *policy,
                                      const struct sealed_use *request, struct sealed_error *error);
void sealed_free(struct sealed **sealed);

enum sealed_body_use {
    SEALED_BODY_IGNORED,
    SEALED_BODY_SIGNED,
    SEALED_BODY_FILLED, /* the value goes where the placeholder stands */
    SEALED_BODY_REPLACED,
};

/* What one processor will do, for the policy to judge. It borrows from the `sealed`. */
struct sealed_effect {
    const char *name; /* for the log */
    const struct secret *value;
    enum sealed_body_use body_use;
    const struct aws_claim *aws; /* if it signs for AWS */
};

/* Returns how many there are. */
size_t sealed_effects(const struct sealed *sealed,
                      struct sealed_effect effects[static SEALED_STEPS_MAX]);
/* Whether one of the secrets names no host. */
bool sealed_lacks_hosts(const struct sealed *sealed);
/* The target that the origin is to get, if a processor sets it; else empty. */
struct slice sealed_target(const struct sealed *sealed);
/* Has the leak guard look for the opened values. */
MUST_CHECK bool sealed_watch(const struct sealed *sealed, struct watch *watch);

/*
 * Runs the processors. A new body is written to `body`, which starts as {0}. It fails only if the
 * request would grow too large.
 */
MUST_CHECK bool sealed_apply(const struct sealed *sealed, struct signing *signing,
                             struct buffer *body, struct error *error);

/* Whether a successful answer may hold a new token, and so must go through sealed_reseal. */
bool sealed_may_mint(const struct sealed *sealed);

enum resealing {
    RESEALED,
    RESEAL_NOTHING, /* the answer need not hold a token, and has none */
    RESEAL_FAILED,
};

/* Appends the JSON that the client gets for `answer`. `guarded` is what a mask would hide. */
MUST_CHECK enum resealing sealed_reseal(const struct sealed *sealed, const struct seal_key *key,
                                        const struct scan_rules *guarded, struct slice answer,
                                        int64_t now_ms, struct buffer *out);

/* How a bare token is to be used. All is borrowed. */
struct sealed_token {
    const struct text_list *hosts;
    const char *header, *format;
    struct slice password; /* that a client must send; empty if anyone may use it */
};

/*
 * Checks a new secret and appends it, sealed. `value` is the token that `token` describes, or with
 * NULL for that, the whole JSON. `*warning` is NULL, or static words on what is unwise in it.
 */
MUST_CHECK bool sealed_make(const struct seal_key *key, const struct sealed_policy *policy,
                            const struct secret *value, const struct sealed_token *token,
                            struct buffer *out, const char **warning, struct error *error);
