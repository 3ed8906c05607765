/* The response of an endpoint that issues tokens, held until they are stored and replaced. */
#pragma once

#include "proxy/net/job.h"
#include "tokenizer/base/http_message.h"

/* Safe to release as {0}. */
struct capturing {
    struct buffer body;
    struct budget *budget;
    size_t charged;
    struct job *job; /* once the body is read */
};

void capturing_release(struct capturing *capturing);

/* capture_head.c: takes out what asks for a part of the response, or tests a guess about it. */
void capture_narrow_request(struct http_head *head);
/* `tokens_are_known`: they were found in the body, and so can be masked in the head. */
void capture_narrow_response(struct http_head *head, bool tokens_are_known);
