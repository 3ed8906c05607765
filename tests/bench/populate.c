/*
 * Fills the default home in one commit, which commands would take minutes for.
 *
 * For each line of stdin it adds a secret with that value and an agent that holds it. Without an
 * argument it adds a rule for each too. With one, it adds that many more agents instead, which all
 * hold the first secret.
 */
#include <err.h>
#include <stdio.h>

#include "proxy/base/clock.h"
#include "proxy/store/home.h"
#include "proxy/store/records.h"

enum {
    TEXT_SIZE = 64
};

static bool add_secret(struct store_txn *txn, const char *name, size_t number, struct slice line,
                       struct error *error)
{
    char host[TEXT_SIZE];
    (void)snprintf(host, sizeof host, "s%zu.test", number);
    SCOPED(secret_free) struct secret *value = secret_new(slice_cut(&line, '\n'));
    SCOPED(secret_record_release) struct secret_record secret = {0};
    return value && secret_record_init(&secret, name, NULL, value, clock_wall_ms(), error) &&
           text_list_append(&secret.hosts, host) &&
           record_write(&secret_record_type, txn, &secret.record, error);
}

static bool add_agent(struct store_txn *txn, const char *name, const char *secret,
                      struct error *error)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    return agent_record_init(&agent, name, clock_wall_ms(), error) &&
           text_list_append(&agent.secrets, secret) &&
           record_write(&agent_record_type, txn, &agent.record, error);
}

static bool add_rule(struct store_txn *txn, size_t number, struct error *error)
{
    char pattern[TEXT_SIZE];
    (void)snprintf(pattern, sizeof pattern, "r%zu.test/v1/**", number);
    SCOPED(rule_record_release) struct rule_record rule = {0};
    return rule_record_init(&rule, RULE_ALLOW, pattern, clock_wall_ms(), error) &&
           record_write(&rule_record_type, txn, &rule.record, error);
}

int main(int count, char **arguments)
{
    uint64_t more_agents = 0;
    if (count > 1 && !slice_to_number(slice_of(arguments[1]), UINT32_MAX, &more_agents))
        errx(2, "usage: populate [MORE_AGENTS] < VALUES");
    struct error error = {"out of memory"};
    SCOPED(home_close) struct home *home = home_open(NULL, &error);
    struct store_txn *txn = home ? store_begin(home_store(home), STORE_WRITE, &error) : NULL;
    bool is_added = txn != NULL;
    char line[BUFSIZ];
    char name[TEXT_SIZE];
    for (size_t number = 0; is_added && fgets(line, sizeof line, stdin); number++) {
        (void)snprintf(name, sizeof name, "other%zu", number);
        is_added = add_secret(txn, name, number, slice_of(line), &error) &&
                   add_agent(txn, name, name, &error) &&
                   (count > 1 || add_rule(txn, number, &error));
    }
    for (size_t number = 0; is_added && number < more_agents; number++) {
        (void)snprintf(name, sizeof name, "more%zu", number);
        is_added = add_agent(txn, name, "other0", &error);
    }
    if (!is_added || !store_commit(&txn, &error))
        errx(1, "%s", error.text);
    return 0;
}
