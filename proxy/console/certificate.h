/*
 * What the console shows in a handshake: the operator's certificate, or one that keyd issues from
 * the home's CA. Either has a key that the worker never sees.
 */
#pragma once

#include <openssl/types.h>

#include "proxy/net/job.h"
#include "tokenizer/crypto/pem.h"

/* Whether `pem` can serve at `now`. It moves the key's own certificate to the front. */
MUST_CHECK bool console_certificate_check(struct pem *pem, time_t now, struct error *error);

struct console_certificate;

/* `pem` has passed that check. */
MUST_CHECK struct console_certificate *console_certificate_adopt(const struct pem *pem,
                                                                 struct error *error);

/* How keyd is asked. All of it is borrowed. */
struct console_issuer {
    int channel;
    struct job_runner *queue; /* that of the channel, and idle for now */
    int change_counter;       /* the store's. It is needed only during the call */
    struct task *owner;       /* when that is woken, it must call console_certificate_poll */
};

/* It waits for the first one. */
MUST_CHECK struct console_certificate *console_certificate_obtain(const struct console_issuer *keyd,
                                                                  struct error *error);
void console_certificate_free(struct console_certificate **certificate);

/*
 * A new CA holds from the moment its command returns, so a client waits until keyd has been asked.
 * `*stamp` starts as 0 for each client. After false, the owner will be woken.
 */
MUST_CHECK bool console_certificate_is_current(struct console_certificate *certificate,
                                               uint64_t *stamp);
void console_certificate_poll(struct console_certificate *certificate);

/* The server's side of a handshake. NULL without memory. */
MUST_CHECK SSL *console_certificate_accept(const struct console_certificate *certificate);
