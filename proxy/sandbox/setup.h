/* The script that enrols an agent's computer: setup.sh, with one agent's settings put in. */
#pragma once

#include "ca/root.h"
#include "proxy/environment/environment.h"
#include "proxy/policy/snapshot/snapshot.h"

/* The text of setup.sh. */
extern const char setup_script[];

/* All of it is borrowed. */
struct setup {
    const struct snapshot *snapshot;
    const struct agent *agent;
    const struct secret_records *secrets; /* those granted to it */
    const struct ca_root *ca;
    struct environment_plan plan; /* only where the proxy is */
};

/* `root` is the folder of an image, or NULL. */
MUST_CHECK bool setup_append_script(struct buffer *out, const struct setup *setup, const char *root,
                                    struct error *error);
/* The same script with no agent in it, which removes what any other has installed. */
void setup_append_undoing(struct buffer *out, const char *root);
