/* Presets, as the commands that use them need them. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/policy/snapshot/overlay.h"
#include "proxy/preset/preset.h"

/* With those of the home that the call names, which this does not create. */
MUST_CHECK bool preset_load_list(struct call *call, struct preset_list *preset_list);
/* NULL, with the call blamed, if there is none of that name. */
MUST_CHECK const struct preset *
preset_require(struct call *call, const struct preset_list *preset_list, const char *name);

/* Lets refusals name the coding agent's preset that has their host. It does what it can. */
void preset_add_advice(const struct preset_list *preset_list, struct overlay *overlay);
/* The same, for a command that has no other use for the presets. */
void preset_load_advice(struct call *call, struct overlay *overlay);

/* Says on stderr where a secret that was made from a preset may go. */
void preset_announce(const struct secret_record *secret);
void preset_announce_rule(const struct preset_rule *rule);
