/* What `allow PATTERN` shares with `allow --preset` and `allow --registry-of`. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/rule_record.h"

/* A new rule with the call's options. */
MUST_CHECK bool rule_read(struct call *call, enum rule_action action, const char *text,
                          struct rule_record *rule);
/* Stores, in one change, those that are not there already, and prints the id of each rule. */
MUST_CHECK bool rule_store(struct call *call, struct rule_records *rules,
                           struct capture_records *captures);
