/*
 * The policy's side of sealed secrets: the hosts that they may go to, and what they add to a
 * decision. tokenizer/sealed holds their plaintext. Nothing here does I/O.
 */
#pragma once

#include "proxy/policy/eval/decide.h"
#include "tokenizer/sealed/sealed.h"

extern const struct sealed_policy sealed_policy;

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

/* sealed_open, under this policy. NULL, with the problem set, for a refusal. */
MUST_CHECK struct sealed *sealed_open_request(const struct open_key *key,
                                              const struct sealed_request *request,
                                              struct sealed_problem *problem);

/* For the request that is given to decide(). */
enum sealed_reach sealed_reach(const struct sealed *sealed);
/* After decide() has allowed a request: adds the secrets and what they need, or refuses. */
void sealed_judge(const struct sealed *sealed, const struct policy_request *request,
                  struct decision *decision);
