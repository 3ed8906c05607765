/* What each agent is using, across all workers, so that none can take what the others need. */
#pragma once

#include "tokenizer/base/budget.h"
#include "tokenizer/base/buffer.h"

struct accounts;
struct account;

/* An agent may have up to `sockets_max` client connections, and as many sockets to origins. */
MUST_CHECK struct accounts *accounts_new(size_t sockets_max);
void accounts_free(struct accounts **accounts);

/* Counts one client connection for the agent with this uid. NULL past a limit or without memory. */
MUST_CHECK struct account *account_open(struct accounts *accounts, const char *uid);
void account_close(struct account **account);
bool account_is_for(const struct account *account, const char *uid);
/* For the tasks that work for this agent; see proxy/net/loop.h. */
uint64_t account_party(const struct account *account);

/* One for each exchange that may go to an origin, and for each further address that it tries. */
struct budget *account_sockets(struct account *account);
/* For decoders and held bodies. */
struct budget *account_memory(struct account *account);

/* Each capture makes a new policy, which all requests wait for, so an agent has a ration. */
bool account_may_capture(struct account *account);
/* False, and nothing is counted, if the ration is used up. */
MUST_CHECK bool account_count_capture(struct account *account);

/*
 * A held request has its own lines in the log, which cannot be folded. So those of one that nobody
 * answered are a debt, which the agent pays off with time. This adds `records`, and gives the debt.
 */
uint64_t account_owe_records(struct account *account, uint64_t records);

/* Keeps the latest refusals, as the agent was told them, and appends them newest first. */
void account_remember(struct account *account, struct slice refusal);
void account_recall(struct account *account, struct buffer *out);
