#include "proxy/exchange/account.h"

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "proxy/base/clock.h"
#include "proxy/policy/model/record.h"

enum {
    CONNECTIONS_MAX = 20000,
    CONNECTIONS_PER_AGENT = 4096,
    MEMORY_PER_AGENT = 256 * 1024 * 1024,
    REFUSALS_KEPT = 10,
    CAPTURES_AT_ONCE = 60,
    CAPTURE_INTERVAL_MS = 5 * 1000,
    /* To pay off one record. That is a fifth of the pace at which refusals get records. */
    RECORD_INTERVAL_MS = 50,
    /* Accounts with no connection stay only for their refusals. */
    DORMANT_MAX = 1024,
};

struct account {
    char uid[RECORD_UID_SIZE]; /* first, so that a uid is a key of the tree */
    struct accounts *accounts;
    uint64_t party;
    size_t connections;
    struct budget sockets, memory;
    int64_t captures_paid_ms; /* when the ration is whole again */
    int64_t records_paid_ms;  /* when it owes no more records */
    char *refusals[REFUSALS_KEPT];
    TAILQ_ENTRY(account) dormancy;
};

struct accounts {
    pthread_mutex_t lock;
    void *tree;
    size_t sockets_max;
    uint64_t last_party;
    size_t connections;
    TAILQ_HEAD(, account) dormant; /* the oldest first */
    size_t dormant_count;
};

struct accounts *accounts_new(size_t sockets_max)
{
    struct accounts *accounts = calloc(1, sizeof *accounts);
    if (!accounts)
        return NULL;
    pthread_mutex_init(&accounts->lock, NULL);
    TAILQ_INIT(&accounts->dormant);
    accounts->sockets_max = sockets_max;
    return accounts;
}

static void destroy(void *item)
{
    struct account *account = item;
    for (size_t i = 0; i < REFUSALS_KEPT; i++)
        free(account->refusals[i]);
    free(account);
}

void accounts_free(struct accounts **accounts)
{
    if (!*accounts)
        return;
    tdestroy((*accounts)->tree, destroy);
    pthread_mutex_destroy(&(*accounts)->lock);
    free(*accounts);
    *accounts = NULL;
}

static int compare_uids(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void end_dormancy(struct account *account)
{
    TAILQ_REMOVE(&account->accounts->dormant, account, dormancy);
    account->accounts->dormant_count--;
}

static struct account *find_or_add(struct accounts *accounts, const char *uid)
{
    struct account *const *found = tfind(uid, &accounts->tree, compare_uids);
    if (found) {
        if (!(*found)->connections)
            end_dormancy(*found);
        return *found;
    }
    struct account *account = malloc(sizeof *account);
    if (!account)
        return NULL;
    *account = (struct account){
        .accounts = accounts,
        .party = ++accounts->last_party,
        .sockets = {.limit = accounts->sockets_max},
        .memory = {.limit = MEMORY_PER_AGENT},
    };
    (void)snprintf(account->uid, sizeof account->uid, "%s", uid);
    if (tsearch(account, &accounts->tree, compare_uids))
        return account;
    free(account);
    return NULL;
}

struct account *account_open(struct accounts *accounts, const char *uid)
{
    pthread_mutex_lock(&accounts->lock);
    struct account *account =
        accounts->connections < CONNECTIONS_MAX ? find_or_add(accounts, uid) : NULL;
    bool admitted = account && account->connections < CONNECTIONS_PER_AGENT &&
                    account->connections < accounts->sockets_max;
    if (admitted) {
        account->connections++;
        accounts->connections++;
    }
    pthread_mutex_unlock(&accounts->lock);
    return admitted ? account : NULL;
}

static void begin_dormancy(struct account *account)
{
    struct accounts *accounts = account->accounts;
    TAILQ_INSERT_TAIL(&accounts->dormant, account, dormancy);
    if (++accounts->dormant_count <= DORMANT_MAX)
        return;
    struct account *oldest = TAILQ_FIRST(&accounts->dormant);
    end_dormancy(oldest);
    tdelete(oldest, &accounts->tree, compare_uids);
    destroy(oldest);
}

void account_close(struct account **account)
{
    if (!*account)
        return;
    struct accounts *accounts = (*account)->accounts;
    pthread_mutex_lock(&accounts->lock);
    accounts->connections--;
    if (--(*account)->connections == 0)
        begin_dormancy(*account);
    pthread_mutex_unlock(&accounts->lock);
    *account = NULL;
}

bool account_is_for(const struct account *account, const char *uid)
{
    return strcmp(account->uid, uid) == 0;
}

uint64_t account_party(const struct account *account)
{
    return account->party;
}

struct budget *account_sockets(struct account *account)
{
    return &account->sockets;
}

struct budget *account_memory(struct account *account)
{
    return &account->memory;
}

static bool draw_captures(struct account *account, int64_t count)
{
    int64_t now_ms = clock_steady_ms();
    pthread_mutex_lock(&account->accounts->lock);
    int64_t owed_ms = account->captures_paid_ms > now_ms ? account->captures_paid_ms - now_ms : 0;
    bool has_one = owed_ms / CAPTURE_INTERVAL_MS < CAPTURES_AT_ONCE;
    if (has_one)
        account->captures_paid_ms = now_ms + owed_ms + count * CAPTURE_INTERVAL_MS;
    pthread_mutex_unlock(&account->accounts->lock);
    return has_one;
}

bool account_may_capture(struct account *account)
{
    return draw_captures(account, 0);
}

bool account_count_capture(struct account *account)
{
    return draw_captures(account, 1);
}

uint64_t account_owe_records(struct account *account, uint64_t records)
{
    int64_t now_ms = clock_steady_ms();
    pthread_mutex_lock(&account->accounts->lock);
    int64_t owed_ms = account->records_paid_ms > now_ms ? account->records_paid_ms - now_ms : 0;
    owed_ms += (int64_t)records * RECORD_INTERVAL_MS;
    account->records_paid_ms = now_ms + owed_ms;
    pthread_mutex_unlock(&account->accounts->lock);
    return (uint64_t)owed_ms / RECORD_INTERVAL_MS;
}

void account_remember(struct account *account, struct slice refusal)
{
    char *copy = refusal.length ? strndup(refusal.data, refusal.length) : NULL;
    if (!copy)
        return;
    pthread_mutex_lock(&account->accounts->lock);
    free(account->refusals[REFUSALS_KEPT - 1]);
    for (size_t i = REFUSALS_KEPT - 1; i > 0; i--)
        account->refusals[i] = account->refusals[i - 1];
    account->refusals[0] = copy;
    pthread_mutex_unlock(&account->accounts->lock);
}

void account_recall(struct account *account, struct buffer *out)
{
    pthread_mutex_lock(&account->accounts->lock);
    for (size_t i = 0; i < REFUSALS_KEPT; i++)
        buffer_append_text(out, account->refusals[i]);
    pthread_mutex_unlock(&account->accounts->lock);
}
