/*
 * The command line as a client of the API. $COATCHECK_SERVER names the server, $COATCHECK_TOKEN is
 * the operator's token, and $COATCHECK_CA may name a file to trust in place of the system's roots.
 */
#pragma once

#include "proxy/cli/command.h"

#define REMOTE_VARIABLE "COATCHECK_SERVER"

/* Whether a server is named. Never true of a command that a server runs. */
bool remote_is_named(const struct call *call);

struct remote_request {
    const char *method;
    const char *target; /* the path and the query, as in /v1/whoami */
    struct slice body;  /* JSON, or empty */
    /* Unless NULL, it gets each piece of the answer as it comes. */
    bool (*take)(void *context, struct slice piece, struct error *error);
    void *context;
    bool may_be_silent; /* for as long as it likes, and not only for a minute */

    /* Set if it fails in a way that trying again may mend, as when the server is down. */
    bool may_pass;
};

/*
 * Appends the body of a 200 to `answer`, which may be NULL if the request has `take`. Any other
 * answer becomes the call's error, in the server's own words. Whatever a server sends may be
 * hostile.
 */
MUST_CHECK bool remote_ask(struct call *call, struct remote_request *request,
                           struct buffer *answer);
