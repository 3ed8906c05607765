/* Puts the patterns of presets, policy files and homes to the checks of pattern_typed.h. */
#pragma once

#include <cjson/cJSON.h>

#include "proxy/cli/checkup.h"
#include "proxy/preset/preset.h"
#include "proxy/store/home.h"

/* A preset is checked when it is used, so that a faulty one keeps no other from loading. */
MUST_CHECK bool doubts_check_preset(const struct preset *preset, struct error *error);

/*
 * Fails for a closing path that would not close what it names. A file with a "version" and every
 * list may be an export, and must load as its home did, so its other doubts become warnings.
 */
MUST_CHECK bool doubts_check_file(const cJSON *document, struct text_list *warnings,
                                  struct error *error);

/* Notes the same for `doctor`, as problems and as warnings. */
void doubts_check_home(struct checkup *checkup, const struct home *home);
