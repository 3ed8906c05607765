/*
 * An exchange is one request and its response; stages.h has the steps of its life. Nothing
 * here knows the HTTP version. An exchange owns itself, and ends by closing its client's channel.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/exchange/client.h"
#include "proxy/exchange/enrol_limits.h"
#include "proxy/exchange/waiting_line.h"
#include "proxy/ipc/peer.h"
#include "proxy/origin/pool.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/crypto/box.h"

/* The files whose download was lately cut for a secret: see range.c. NULL without memory. */
MUST_CHECK struct cut_files *cut_files_new(void);
void cut_files_free(struct cut_files **files);

/* What all workers' exchanges share. It outlives them. */
struct services {
    struct dialler dialler;
    struct audit_writer *audit;
    struct accounts *accounts;
    struct cut_files *cut_files;
    struct waiting_lines *waiting_lines;
    struct enrol_limits *enrol_limits;
    struct ipc_peer *ipc;            /* the only way to the store and the CA */
    const struct open_key *open_key; /* NULL unless sealed secrets are served */
    size_t idle_max;                 /* connections that each worker may keep for reuse */
    int64_t silence_ms;
    int64_t approval_ms;
    const char *approval_webhook; /* a URL, or NULL */
};

/* The policy that a worker has in hand. */
struct policy_view {
    struct snapshot *snapshot;
    const struct matcher *matcher; /* that of `snapshot`, at an address that scans can follow */
    bool outdated; /* there is a newer one that could not be loaded, so nothing is allowed */
};

/* One worker's exchanges, and its connections to origins. */
struct exchange_list;

/* The worker keeps `policy` current, and it must outlive the list. */
MUST_CHECK struct exchange_list *exchange_list_new(struct loop *loop,
                                                   const struct services *services,
                                                   const struct policy_view *policy);
/* Cuts every exchange that is left. */
void exchange_list_free(struct exchange_list **list);

/* Borrows a channel whose first event has come. False, leaving it alone, without memory. */
MUST_CHECK bool exchange_list_serve(struct exchange_list *list, struct client *client,
                                    struct channel *channel);
/* Gives a redirected client its account before it has sent anything, if it is an agent. */
void exchange_list_recognise(struct exchange_list *list, struct client *client);
/* Records that a client failed its TLS handshake, in a tunnel or with a TLS listener. */
void exchange_list_note_handshake(struct exchange_list *list, struct client *client,
                                  const char *problem);
/*
 * Ends the exchanges that the policy no longer allows. The worker must call this whenever it has
 * changed `policy`, before any other task runs. The list also does it as time passes.
 */
void exchange_list_review(struct exchange_list *list);
/* Whether freeing the list now might lose a token that is being issued. */
bool exchange_list_is_renewing(const struct exchange_list *list);
/* Whether it has no exchange. */
bool exchange_list_is_idle(const struct exchange_list *list);
/* Whether freeing it now might record a failure for a client that left with all of its answer. */
bool exchange_list_is_undecided(const struct exchange_list *list);
