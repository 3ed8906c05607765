/* Git shows nothing of an HTTP error once it is sending a pack, so a push is told in its own terms.
 */
#pragma once

#include "proxy/http/channel.h"
#include "tokenizer/base/buffer.h"

#define GIT_PUSH_RESULT_TYPE "application/x-git-receive-pack-result"

bool git_push_is(const struct http_head *request);

/* Appends the body of a 200 that fails the push, and has git print `explanation`. */
void git_push_append_error(struct buffer *body, struct slice explanation);
