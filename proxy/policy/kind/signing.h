/* A request at the moment of being sent, as whatever signs it sees it. */
#pragma once

#include "tokenizer/base/http_message.h"
#include "tokenizer/scan/watch.h"

enum {
    SIGNING_BODY_MAX = 100 * 1024 * 1024,
    SIGNING_FIELDS_MAX = 16, /* that signers may add */
};

/* Start `text` as {0}. All else is borrowed. */
struct signing {
    struct http_head *head; /* the origin's copy, complete, with its target in origin form */
    struct slice body;      /* as it will be sent; all of it only if it was held for a signature */
    int64_t now_ms;
    bool body_is_whole;      /* it was held, and may differ from what the client sent */
    const char *secret_name; /* of the signer at work */
    struct watch *watch;     /* the exchange's */
    struct buffer text;
};

/* Wipes what was kept. Fits SCOPED. */
void signing_release(struct signing *signing);

/* Each copies what `value` holds. False if that has failed, or there is no room. */
MUST_CHECK bool signing_set_field(struct signing *signing, struct slice name,
                                  const struct buffer *value);
MUST_CHECK bool signing_set_target(struct signing *signing, const struct buffer *value);
/* An echo of a signature would let the agent repeat the request unseen, so it is masked. */
MUST_CHECK bool signing_note_signature(struct signing *signing, const struct buffer *value);
