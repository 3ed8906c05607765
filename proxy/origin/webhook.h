/* Tells the operator's URL that a request waits: once, through the one dialler, with no body of it.
 */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/audit/writer.h"
#include "proxy/origin/pool.h"

/* All of it must outlive the call. */
struct webhook_setup {
    const char *url; /* one that url_parse accepts. Its path may be a secret, so none is logged */
    struct loop *loop;
    struct pool *pool;
    struct audit_writer *audit;
};

struct webhook;

/* It goes on by itself, and warns on stderr if it fails. NULL if it has failed already. */
struct webhook *webhook_start(const struct webhook_setup *setup, const cJSON *approval);
void webhook_free(struct webhook **webhook);
