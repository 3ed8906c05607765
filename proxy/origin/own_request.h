/*
 * A POST that the proxy makes for itself, to a token endpoint or a webhook. Like an agent's request
 * it is recorded before it is sent, and goes through the one dialler with its address guard.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/origin/pool.h"

/* Its owner fills in the first part, all of which must outlive it, and zeroes the rest. */
struct own_request {
    struct pool *pool;
    struct audit_writer *audit;
    /*
     * Its owner, asker and permit, and an `agent_uid` of its own, so that no agent's request shares
     * the connection.
     */
    struct pool_request connection;
    struct audit_request record; /* its agent, rule and secrets */
    bool may_be_link_local; /* if the permit allows private addresses, and the URL names that one */
    bool logs_path;
    int64_t timeout_ms;
    struct slice type, authorization, body;
    bool wants_answer; /* in JSON; otherwise only the status is awaited */

    struct buffer answer;
    int64_t started_ms, retry_after_ms;
    struct slice authority;
    struct buffer target;
    struct channel *channel;
    char id[AUDIT_ID_SIZE];
    bool is_recorded;    /* as begun, and not yet as ended */
    const char *problem; /* after IO_FAILED, when `record.reason` is set too */
};

/* It borrows `url`, which url_parse must accept. After a failure too, end the request. */
MUST_CHECK bool own_request_start(struct own_request *request, struct slice url,
                                  struct error *error);
/* After IO_OK, `record.status` and `answer` are whole. After IO_WAIT, the owner will be woken. */
MUST_CHECK enum io own_request_advance(struct own_request *request);
/* Ends its record and frees what it holds. Safe on one that has ended, or was never started. */
void own_request_end(struct own_request *request, enum reason reason, const char *detail);
