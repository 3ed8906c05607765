/* Speaking to another proxy as its client. Nothing here touches the network. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/base/reason.h"
#include "proxy/net/loop.h"
#include "proxy/policy/snapshot/snapshot.h"

enum {
    PARENT_ANSWER_MAX = 64 * 1024
};

enum parent_dns {
    PARENT_DNS_BOTH,   /* it is given a name that we judged, or that does not exist here */
    PARENT_DNS_PARENT, /* and one whose look-up here fails or is slow */
    PARENT_DNS_LOCAL,  /* it is given addresses that we judged, and no names */
};

struct parent {
    struct destination address; /* its port is 0 if there is no parent */
    const char *secret_name;    /* of the secret that holds `user:password`, or NULL */
    enum parent_dns dns;
};

/* `*login` is NULL if the parent needs none. Returns static text if the secret will not do. */
MUST_CHECK const char *parent_find_login(const struct parent *parent, const struct snapshot *policy,
                                         const struct secret **login);
/* The value of a Proxy-Authorization field. */
void parent_append_credentials(struct buffer *out, const struct secret *login);
/* `login` may be NULL. */
void parent_append_connect(struct buffer *out, const struct host *host, uint16_t port,
                           const struct secret *login);

struct parent_answer {
    unsigned status;
    struct slice head, rest; /* `rest` is what follows the blank line */
};

/* Finds the final response's head in the bytes so far. IO_FAILED if they are not HTTP. */
MUST_CHECK enum io parent_read_answer(struct slice bytes, struct parent_answer *answer);
/* Static text on what a status other than 2xx means. None of the parent's own words are in it. */
const char *parent_explain(const struct parent *parent, unsigned status, enum reason *reason);

/* Whether a name can only mean something on a private network, whoever resolves it. */
bool parent_name_is_private(const struct host *host);
