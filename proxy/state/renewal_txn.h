/*
 * The store's side of one renewal. Both steps may block, so they are for a job. From the first to
 * the second, no other thread or process of the home can begin a trade of the same secret.
 */
#pragma once

#include "proxy/policy/kind/minter.h"
#include "proxy/store/home.h"

/* Start it with trade_init. */
struct trade {
    const struct home *home;
    char name[RECORD_NAME_LENGTH_MAX + 1], uid[RECORD_UID_SIZE];
    int64_t revision;
    int lock;

    /* From trade_begin. */
    struct secret_record secret;
    struct kind_key key;
    struct secret *refresh_token; /* the one that is sent, if any */
    struct token_request request;

    /* For trade_end. */
    bool doubted;
    struct token_answer answer;
    struct error problem; /* if the answer has no token */
    int64_t retry_after_ms;
};

enum trade_start {
    TRADE_READY,    /* send the request, then end the trade */
    TRADE_UNFIT,    /* end the trade, whose problem says why there is no request */
    TRADE_NEEDLESS, /* another is at it, or has done it; or the secret has changed */
    TRADE_FAILED,   /* the store cannot be used */
};

/* `secret` is the record that called for a renewal, and is not kept. */
void trade_init(struct trade *trade, const struct home *home, const struct secret_record *secret);
MUST_CHECK enum trade_start trade_begin(struct trade *trade, struct error *error);
/* Stores the outcome. After a failure it may be called again. */
MUST_CHECK bool trade_end(struct trade *trade, struct error *error);
void trade_release(struct trade *trade);
