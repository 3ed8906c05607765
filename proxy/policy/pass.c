#include "proxy/policy/pass.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    PASS_TEXT_SIZE = RECORD_UID_SIZE + 24
};

struct pass {
    struct slice agent_uid;
    bool is_valid;
};

/* The text is UID:END, with the end in milliseconds. */
static struct pass read_pass(const char *text, int64_t now_ms)
{
    struct slice rest = slice_of(text);
    struct slice agent_uid = slice_cut(&rest, ':');
    uint64_t end_ms = 0;
    return (struct pass){agent_uid,
                         slice_to_number(rest, INT64_MAX, &end_ms) && now_ms < (int64_t)end_ms};
}

bool pass_is_held(const struct rule_record *rule, const char *agent_uid, int64_t now_ms)
{
    for (size_t i = 0; i < rule->passes.count; i++) {
        struct pass pass = read_pass(rule->passes.items[i], now_ms);
        if (pass.is_valid && slice_equal(pass.agent_uid, slice_of(agent_uid)))
            return true;
    }
    return false;
}

bool pass_issue(struct rule_record *rule, const char *agent_uid, int64_t now_ms,
                int64_t duration_ms, struct error *error)
{
    for (size_t i = rule->passes.count; i--;) {
        struct pass pass = read_pass(rule->passes.items[i], now_ms);
        if (!pass.is_valid || slice_equal(pass.agent_uid, slice_of(agent_uid)))
            text_list_remove(&rule->passes, rule->passes.items[i]);
    }
    char text[PASS_TEXT_SIZE];
    (void)snprintf(text, sizeof text, "%s:%" PRId64, agent_uid, now_ms + duration_ms);
    return text_list_append(&rule->passes, text) || error_set(error, "out of memory");
}
