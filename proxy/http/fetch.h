/*
 * One HTTP/1.1 request from a process that may block: a command, or the one that fetches an
 * issuer's keys. It follows no redirect, and always verifies an https:// server.
 *
 * libcurl would do, but it would load some twenty more libraries into every process of this one
 * program, keyd and the worker among them.
 */
#pragma once

#include "proxy/net/blocking.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/http_message.h"

/* All of it is borrowed. */
struct fetch {
    struct destination server;       /* whose name the certificate must have */
    const struct endpoint *dial;     /* in place of looking that name up; may be NULL */
    const struct destination *route; /* or another name and port to look up; may be NULL */
    struct slice roots;              /* PEM */
    bool trusts_system;              /* beside those */
    struct trust *trust; /* in place of both, for a process that can open no file; may be NULL */
    int64_t silence_ms;  /* it fails after so long with no byte; 0: never, once connected */
    const char *title;   /* what errors call it, if not "the server" */

    /* Unless NULL, it judges each of the server's addresses before that is dialled. */
    blocking_admit *admit;
    /*
     * Unless NULL, a proxy that is asked to CONNECT to `dial`, or else to the name.
     * `admit` is then not asked. An https:// one is verified by the same roots as the server.
     */
    const struct destination *parent;
    struct slice parent_credentials; /* the value of Proxy-Authorization, or empty */

    const char *method;
    struct slice target; /* in absolute form if the server is a proxy, which then gives the Host */
    const struct field *fields; /* beside Host, Content-Length and Connection */
    size_t field_count;
    struct slice body;

    /* Unless NULL, it gets each piece of a 200's body as it comes, in place of `answer`. */
    bool (*take)(void *context, struct slice piece, struct error *error);
    void *context; /* for `admit` and `take` */
};

/*
 * True only for a whole response. One that outgrows the cap of `answer` is an error. `*status` is
 * set once a head has come, and is 0 otherwise. Every copy of the request is wiped.
 */
MUST_CHECK bool fetch_run(const struct fetch *fetch, unsigned *status, struct buffer *answer,
                          struct error *error);

/* An `admit` for a request that carries a token in the clear. */
blocking_admit fetch_admit_loopback;
