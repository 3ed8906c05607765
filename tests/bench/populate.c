/*
 * For each line of stdin, adds to the default home a secret with that value, an agent that holds
 * it, and a rule. Commands would take minutes for 10,000 of each.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/policy/model/record.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/store/home.h"

enum {
    TEXT_SIZE = 64
};

static bool add(struct store_txn *txn, const struct master_key *key, size_t number,
                struct slice line, struct error *error)
{
    char name[TEXT_SIZE];
    char host[TEXT_SIZE];
    char pattern[TEXT_SIZE];
    (void)snprintf(name, sizeof name, "other%zu", number);
    (void)snprintf(host, sizeof host, "s%zu.test", number);
    (void)snprintf(pattern, sizeof pattern, "r%zu.test/v1/**", number);
    const int64_t now_ms = clock_wall_ms();

    SCOPED(secret_free) struct secret *value = secret_new(slice_cut(&line, '\n'));
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(rule_record_release) struct rule_record rule = {0};
    /* secret_record_put would compare each secret with all before it. */
    return value && secret_record_init(&secret, name, NULL, key, value, now_ms, error) &&
           text_list_append(&secret.hosts, host) &&
           record_write(&secret_record_type, txn, &secret.record, error) &&
           agent_record_init(&agent, name, key, now_ms, error) &&
           text_list_append(&agent.secrets, name) && agent_record_put(txn, &agent, error) &&
           rule_record_init(&rule, RULE_ALLOW, pattern, now_ms, error) &&
           rule_record_put(txn, &rule, error);
}

int main(void)
{
    struct error error = {"out of memory"};
    SCOPED(home_close) struct home *home = home_open(NULL, &error);
    struct store_txn *txn = home ? store_begin(home_store(home), STORE_WRITE, &error) : NULL;
    bool added = txn != NULL;
    char line[BUFSIZ];
    for (size_t number = 0; added && fgets(line, sizeof line, stdin); number++)
        added = add(txn, number, slice_of(line), &error);
    if (!added || !store_commit(&txn, &error))
        errx(1, "%s", error.text);
    return 0;
}
