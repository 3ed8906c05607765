/*
 * How a secret's settings follow from each other, whether they come as options or as JSON. A front
 * end starts a draft from a preset, sets what it was given, and calls these in the order below.
 */
#pragma once

#include "proxy/preset/preset.h"

/* What an operator has said that bears on where a new secret starts from. */
struct secret_start {
    const char *preset;   /* NULL to choose one by the kind or the variable; or "none" */
    const char *kind;     /* NULL for the preset's */
    const char *variable; /* the secret's name, unless it is given another */
    bool guard_only;
};

/* If not, the list may be left empty, so that a faulty preset is not in the way. */
bool secret_start_needs_presets(const struct secret_start *start);
/* `*preset` lies in the list, or is NULL. */
MUST_CHECK bool secret_start_choose_preset(const struct secret_start *start,
                                           const struct preset_list *preset_list,
                                           const struct preset **preset, struct error *error);
/* `preset` may be NULL, and so is `*kind` for a static secret. */
MUST_CHECK bool secret_start_choose_kind(const struct secret_start *start,
                                         const struct preset *preset, const char **kind,
                                         struct error *error);

/* For a secret that becomes guard-only: clears all that says where and how it is sent. */
void secret_draft_drop_destinations(struct secret_record *draft);

enum draft_hosts {
    HOSTS_UNTOUCHED,
    HOSTS_RENEWED, /* the same options were given again, to get the hosts that they have by now */
    HOSTS_GIVEN,
};

/*
 * Checks the kind's options, and lets the hosts that the kind made follow them. `earlier` is the
 * draft as it was before its options were set.
 */
MUST_CHECK bool secret_draft_follow_kind(struct secret_record *draft,
                                         const struct secret_record *earlier,
                                         enum draft_hosts hosts, struct error *error);
/*
 * After hosts were replaced or removed. New hosts replace the companions too, but one that is a
 * path on the vendor's own host moves to each new host that is open as a whole, where it can allow
 * nothing more. A host that is removed takes such a companion along. False without memory.
 */
MUST_CHECK bool secret_draft_move_companions(struct secret_record *draft, bool is_replacing);
/* What can be known before there is a value. */
MUST_CHECK bool secret_draft_check(const struct secret_record *draft, struct error *error);
