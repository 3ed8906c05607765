/*
 * What has been sent of a request's body, kept in case the origin turns the request back. These are
 * the bytes that the guard cleared, before any swap, so they hold no secret.
 *
 * A copy counts toward the agent's memory. When it grows too long or memory is short it is lost,
 * and the request goes on without a second try.
 */
#pragma once

#include "proxy/http/channel.h"
#include "tokenizer/base/budget.h"

/* Safe to use as {0}, which keeps nothing. */
struct body_copy {
    struct budget *budget;
    struct buffer bytes;
    size_t sent; /* how many of them the present try has sent */
    size_t charged;
    bool is_kept; /* `bytes` is all that was ever sent, and may grow */
};

/* Before any of the body of `head` is sent. */
void body_copy_start(struct body_copy *copy, const struct http_head *head, struct budget *budget);
/* Takes over all of a body, none of it sent yet, and its charge. The bytes stay where they are. */
void body_copy_start_whole(struct body_copy *copy, struct buffer *held, size_t *charged,
                           struct budget *budget);
/* Notes bytes that are being sent, after body_copy_send has returned true. */
void body_copy_add(struct body_copy *copy, struct slice bytes);

/* Begins another try. False if the copy is lost. */
MUST_CHECK bool body_copy_rewind(struct body_copy *copy);
/* Sends what the present try has not, as credit allows. True once nothing is left. */
MUST_CHECK bool body_copy_send(struct body_copy *copy, struct channel *sink);

/* No further try will need it. It is freed as soon as the present one has sent it. */
void body_copy_give_up(struct body_copy *copy);
/* Gives it up if the agent needs the memory for anything else. */
void body_copy_review(struct body_copy *copy);
void body_copy_release(struct body_copy *copy);
