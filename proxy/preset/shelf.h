/* All presets: those built in, and the operator's own, which are presets/NAME.json in the home. */
#pragma once

#include "proxy/preset/preset.h"

/* Owns its presets, which are in order of name. Start it as {0}. */
struct shelf {
    struct preset *items;
    size_t count;
};

/* The home need not exist. An operator's preset replaces a built-in namesake. */
MUST_CHECK bool shelf_load(struct shelf *shelf, const char *home, struct error *error);
void shelf_release(struct shelf *shelf);

/* NULL if there is none. */
const struct preset *shelf_find(const struct shelf *shelf, const char *name);
/* The same by a variable's usual name. The operator's own come first, and never share one. */
const struct preset *shelf_find_variable(const struct shelf *shelf, const char *variable);
/* The coding agent's that has this command. The operator's own come first. */
const struct preset *shelf_find_command(const struct shelf *shelf, const char *command);
