/* `allow --preset` and `allow --registry-of`, each of which adds several rules. */
#pragma once

#include "proxy/cli/command.h"

extern const struct cli_option rule_preset_option, registry_option;

/* Whether the call is of either form, or has no pattern. Then rule_set_allow is what runs it. */
bool rule_set_is_meant(const struct call *call);
MUST_CHECK bool rule_set_allow(struct call *call);
