/* A rule as it is stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/record.h"

enum rule_action {
    RULE_ALLOW,
    RULE_DENY,
    RULE_ASK,
};

struct rule_record {
    struct record record; /* the name is the rule's id */
    enum rule_action action;
    char *pattern;
    char *agent;                   /* NULL: all agents */
    struct text_list methods;      /* see methods.h; empty: all */
    struct text_list require_json; /* see requirement.h */
    struct text_list actions;      /* globs: see action.h */
    bool allow_private;
    bool mask_leaks;
    bool tunnel;
    struct text_list exemptions; /* see exemption.h */
};

const char *rule_action_name(enum rule_action action);

/* A new rule for all agents and methods, with a new id. */
MUST_CHECK bool rule_record_init(struct rule_record *rule, enum rule_action action,
                                 const char *pattern, int64_t now_ms, struct error *error);
void rule_record_release(struct rule_record *rule);

/* The pattern borrows from the rule. The second also checks that the rule's options suit it. */
MUST_CHECK bool rule_record_read_pattern(const struct rule_record *rule, struct pattern *pattern,
                                         struct error *error);
MUST_CHECK bool rule_record_pattern(const struct rule_record *rule, struct pattern *pattern,
                                    struct error *error);

/*
 * What a deny or an ask closes beside its `own` pattern: the same over plain HTTP if that says
 * https://, and each item if it is a list such as HOST/a,HOST/b. Returns their number, and writes
 * them to `implied` unless that is NULL. They borrow from the rule.
 */
size_t rule_record_implied(const struct rule_record *rule, const struct pattern *own,
                           struct pattern *implied);

/* Whether the two say the same thing, whatever their ids. */
bool rule_record_same(const struct rule_record *a, const struct rule_record *b);

/*
 * Whether an allow also limits the requests that it matches, as with --require-json. Then removing
 * it widens access, and no tunnel may pass it by. Any option counts, unless its row says otherwise.
 */
bool rule_record_restricts(const struct rule_record *rule);

/* All that can be known without the store. */
MUST_CHECK bool rule_record_check(const struct rule_record *rule, struct error *error);
/* For qsort: the oldest first. */
int rule_record_order(const void *left, const void *right);

extern const struct record_type rule_record_type;

struct rule_records {
    RECORD_ARRAY_OF(struct rule_record);
};

void rule_records_release(struct rule_records *rules);

/* Whether the first is a deny or an ask that touches the second's tunnel, for some agent. */
bool rule_record_closes_tunnel(const struct rule_record *deny, const struct rule_record *tunnel);
