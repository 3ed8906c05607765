/* All presets: those built in, and the operator's own, which are presets/NAME.json in the home. */
#pragma once

#include "proxy/preset/preset.h"

/* Owns its presets, which are in order of name. Start it as {0}. */
struct preset_list {
    struct preset *items;
    size_t count;
};

/* The home need not exist. An operator's preset replaces a built-in namesake. */
MUST_CHECK bool preset_list_load(struct preset_list *preset_list, const char *home,
                                 struct error *error);
void preset_list_release(struct preset_list *preset_list);

/* NULL if there is none. */
const struct preset *preset_list_find(const struct preset_list *preset_list, const char *name);
/* The same by a variable's usual name. The operator's own come first, and never share one. */
const struct preset *preset_list_find_variable(const struct preset_list *preset_list,
                                               const char *variable);
/* The coding agent's that has this command. The operator's own come first. */
const struct preset *preset_list_find_command(const struct preset_list *preset_list,
                                              const char *command);
