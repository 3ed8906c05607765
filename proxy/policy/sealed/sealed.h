/*
 * Secrets that the client brings along, sealed, in the format of Fly.io's tokenizer: a JSON object
 * with one authoriser, one processor, and the hosts where it may be used. docs/fly-tokenizer.md
 * has the format. Nothing here does I/O.
 */
#pragma once

#include "proxy/policy/eval/decide.h"
#include "proxy/policy/kind/signing.h"
#include "tokenizer/crypto/box.h"
#include "tokenizer/scan/scan.h"

#define SEALED_HEADER SLICE("Proxy-Tokenizer")

/* The opened secrets of one request. It owns all that they hold, and wipes it. */
struct sealed;

/* Its text is safe to show the client. */
struct sealed_problem {
    enum reason reason;
    struct error error;
};

/* One request, which must outlive what is opened for it. */
struct sealed_request {
    const struct http_head *head;
    const struct http_head *connect;       /* the fields of its CONNECT, or NULL */
    const struct destination *destination; /* after sealed_upgrade */
    struct slice target;
};

/* These clients speak plain HTTP, and leave TLS to the proxy. */
void sealed_upgrade(struct destination *destination);

/*
 * Opens each secret, and checks that the client may use it for this request. Of a CONNECT, only
 * the authorisers and the hosts are checked. NULL, with the problem set, for a refusal.
 */
MUST_CHECK struct sealed *sealed_open(const struct open_key *key,
                                      const struct sealed_request *request,
                                      struct sealed_problem *problem);
void sealed_free(struct sealed **sealed);

/* Whether JSON is fit to be sealed. `*warning` is NULL, or static words on what is unwise in it. */
MUST_CHECK bool sealed_check(struct slice json, const char **warning, struct error *error);

/* For the request that is given to decide(). */
enum sealed_reach sealed_reach(const struct sealed *sealed);
/* The target that the origin is to get, if a processor sets it; else empty. */
struct slice sealed_target(const struct sealed *sealed);
MUST_CHECK bool sealed_watch(const struct sealed *sealed, struct watch *watch);
/* After decide() has allowed a request: adds the secrets and what they need, or refuses. */
void sealed_judge(const struct sealed *sealed, const struct policy_request *request,
                  struct decision *decision);

/* Runs the processors. A new body is written to `body`, which starts as {0}. */
MUST_CHECK bool sealed_apply(const struct sealed *sealed, struct signing *signing,
                             struct buffer *body, struct sealed_problem *problem);

/* Whether a successful answer may hold a new token, and so must go through sealed_reseal. */
bool sealed_may_mint(const struct sealed *sealed);

enum resealing {
    RESEALED,
    RESEAL_NOTHING, /* the answer need not hold a token, and has none */
    RESEAL_FAILED,
};

/* Appends the JSON that the client gets in place of `answer`. `guarded` is what a mask would hide.
 */
MUST_CHECK enum resealing sealed_reseal(const struct sealed *sealed, const struct seal_key *key,
                                        const struct scan_rules *guarded, struct slice answer,
                                        int64_t now_ms, struct buffer *out);
