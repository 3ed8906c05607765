/* Inputs that are no file: what the user's environment and package tools are set to. */
#pragma once

#include "proxy/cli/input.h"

/*
 * For finding the gateway of the key in value_input: each variable as NAME=VALUE and a NUL. A
 * client sends none unless one holds that key. It then sends the values of those that do, and of
 * those that a built-in preset for that key would look at. Any other has VALUE_WITHHELD.
 */
extern const struct input environment_input;
#define VALUE_WITHHELD "?"

/* The origins of the tool that --registry-of names, each with a NUL after it. */
extern const struct input registries_input;
extern const struct cli_option registry_option;
