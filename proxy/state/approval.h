/*
 * Requests that wait for a person. Each is a lease (lease_table.h), so any command or console
 * can answer for any server. All of this may wait for the disk.
 *
 * What the person is shown of one is a JSON object: see docs/approvals.md for its members.
 * Its texts are masked and printable.
 */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/audit/writer.h"
#include "proxy/ipc/request.h"
#include "proxy/store/home.h"

enum {
    /* For the home, whichever servers hold them. */
    APPROVALS_MAX = 128,
    APPROVALS_PER_AGENT_MAX = 16,
};

/*
 * It gives the request a new id, also in what is shown, and keeps it until `*lock` is closed. The
 * request starts out closed, so that its holder can record it before anyone learns of it.
 */
MUST_CHECK bool approval_post(const struct home *home, struct ipc_approval *approval, int *lock,
                              struct error *error);
/* What is shown of a request that was posted, open or not, without its body; or NULL. */
MUST_CHECK cJSON *approval_get_posted(const struct home *home, const char *id, struct error *error);
/* Only an open request waits: a closed one is in no list, and takes no answer. */
MUST_CHECK bool approval_set_open(const struct home *home, const char *id, bool is_open,
                                  struct error *error);
/* Clears away what no longer waits. */
MUST_CHECK bool approval_tidy(const struct home *home, struct error *error);

/* An array of the requests that have no answer, oldest first and with no bodies; or NULL. */
MUST_CHECK cJSON *approval_list(const struct home *home, struct error *error);
/* One of them, with its body; or NULL. `*is_gone` says that it does not wait, and nothing failed.
 */
MUST_CHECK cJSON *approval_find(const struct home *home, const char *id, bool *is_gone,
                                struct error *error);

/* A member of what is shown. It is empty if there is none. */
const char *approval_text(const cJSON *shown, const char *key);

/* The steps of answering, for the admin layer. The first finds a request without its body. */
MUST_CHECK cJSON *approval_find_waiting(const struct home *home, struct store_txn *txn,
                                        const char *id, bool *is_gone, struct error *error);
MUST_CHECK bool approval_get_destination(struct store_txn *txn, const char *id,
                                         struct buffer *destination, struct error *error);
MUST_CHECK bool approval_put_answer(struct store_txn *txn, const char *id, bool allows,
                                    const char *person, struct error *error);

/* `*generation` is that of a policy no older than the answer. */
MUST_CHECK bool approval_look(const struct home *home, const char *id,
                              struct approval_answer *answer, uint64_t *generation,
                              struct error *error);
