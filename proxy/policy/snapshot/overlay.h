/*
 * What one process adds to the stored policy, in its own memory: the built-in lists of minting
 * calls and of upload paths, the preset of a `run`, and a key from its environment. None of it is
 * written to the store, so none of it outlives that process or reaches another.
 */
#pragma once

#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/minting_list.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/policy/model/secret_record.h"

enum {
    OVERLAY_VENDORS_MAX = 64
};

/* A built-in preset's list of minting calls. No record copies it, so an upgrade renews it. */
struct vendor {
    char *preset;
    struct text_list hosts; /* names, on which it binds whatever preset a secret has */
    const char *domain;     /* how the names of more such hosts end, or NULL; static */
    char *login_path;       /* the glob of its capture's endpoint, or NULL */
    struct text_list rules; /* the patterns of coding agents' rules, under which it binds too */
    bool is_coding_agent;   /* whose list is only the endpoints that it captures */
    struct minting_list minting;
};

/* Owns all that it points to. Start it as {0}, and leave it unchanged once a snapshot has it. */
struct overlay {
    /* Each is "PRESET PATTERN": a coding agent's preset and one of its rules, for advice. */
    struct text_list preset_rules;
    struct vendor vendors[OVERLAY_VENDORS_MAX];
    size_t vendor_count;
    /* The built-in presets' companions that have a path. They take files. */
    struct text_list uploads;

    char *agent;                   /* whom the rest is for; NULL if there is no rest */
    struct secret_records secrets; /* granted to it, unless a stored secret has the name */
    struct text_list grants;       /* of stored secrets */
    struct rule_records rules;
    /* Their `agent` is `login_holder`, under which name their tokens are stored. */
    struct capture_records captures;
    bool keeps_real_login; /* then they are not applied, and only set their stored copies aside */
    char *login_holder;
    struct text_list quiet; /* patterns of telemetry, which is refused unless a rule allows it */
    bool strict, ask_unlisted;
    bool records_steps;
    struct text_list actions; /* they limit the agent beside its own: see action.h */
};

void overlay_release(struct overlay *overlay);

/* These accept a NULL overlay. */
/* Names the coding agent's preset that has a rule for this host and port, if one has. */
bool overlay_find_preset(const struct overlay *overlay, const struct destination *destination,
                         char name[static RECORD_NAME_LENGTH_MAX + 1]);
bool overlay_is_quiet(const struct overlay *overlay, const struct destination *destination,
                      struct slice target);

/* `allow --preset` stores the captures of a preset. In a run of it, the run's own take their place.
 */
bool overlay_has_capture(const struct overlay *overlay, const struct capture_record *stored);
