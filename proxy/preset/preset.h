/*
 * A preset: the settings of a well-known kind of secret or coding agent, or a set of rules. It is
 * one JSON object, whose keys docs/presets.md lists. Using a preset copies it into records, so that
 * a later change to the file changes no policy. Only a built-in list of minting calls is not
 * copied.
 */
#pragma once

#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/policy/snapshot/overlay.h"

enum {
    PRESET_FILE_MAX = 64 * 1024,
    PRESET_ITEMS_MAX = 64, /* in each list of objects */
};

struct preset_secret {
    char *kind;                    /* NULL: static */
    struct text_list kind_options; /* NAME=VALUE */
    struct text_list variables;    /* the usual names, by which it is chosen */
    struct text_list hosts;        /* empty: the operator must give them */
    struct text_list companions;
    struct text_list slots;
    struct text_list methods;
    struct text_list minting; /* see minting_list.h */
    bool mask_leaks;
    struct login login;
};

struct preset_rule {
    char *pattern;
    struct text_list methods;
    bool mask_leaks;
};

struct preset_capture {
    char *pattern; /* NULL if the preset has no capture */
    struct text_list fields;
    struct text_list hosts;
    struct text_list slots;
};

/* A key of a coding agent's model. */
struct preset_key {
    char *secret;           /* the usual name, of a registered secret or else of a variable */
    char *preset;           /* that says where a key from the environment goes */
    char *variable;         /* that the agent reads; NULL: the usual name */
    char *base_url;         /* a variable that may name a gateway, or NULL */
    struct text_list files; /* PATH=TEXT, for the command's home */
};

/* In the text of a key's file. Braces would clash with those of JSON. */
#define PRESET_PLACEHOLDER_MARK "@PLACEHOLDER@"

/* The parts of a JSON file in the command's home that make up its login. */
struct preset_login {
    char *file;
    struct text_list members; /* JSON pointers */
    struct text_list tokens;  /* likewise, to those parts of them that must be placeholders */
};

/* What `run` does for a coding agent. Its paths are relative to a home. */
struct preset_run {
    struct text_list commands; /* empty unless the preset is a coding agent's */
    struct preset_key *keys;
    size_t key_count;
    struct text_list deny, quiet; /* patterns */
    struct preset_capture *captures;
    size_t capture_count;
    struct text_list env; /* NAME=VALUE */
    struct text_list folder_variables;
    struct text_list settings, read;
    struct text_list root_settings; /* PATH=JSON, which root's copy of that file gets too */
    struct preset_login *logins;
    size_t login_count;
};

/* Owns all that it points to. Release is safe on {0} and after a failure. */
struct preset {
    char *name;
    char *file; /* NULL if it is built in */
    char *summary;
    bool has_secret;
    struct preset_secret secret;
    struct preset_rule *rules;
    size_t rule_count;
    struct preset_capture capture;
    struct preset_run run;
};

/* Fills all but the name and the file. Every setting is checked, and an unknown key is an error. */
MUST_CHECK bool preset_parse(struct slice text, struct preset *preset, struct error *error);
void preset_release(struct preset *preset);

/* Gives a new secret the preset's settings. */
MUST_CHECK bool preset_apply(const struct preset *preset, struct secret_record *secret,
                             struct error *error);
/* Gives an overlay the minting calls of every built-in preset, also of one that is replaced. */
MUST_CHECK bool preset_add_vendors(struct overlay *overlay, struct error *error);
/* A new capture of a coding agent's login, for `agent` or, with NULL, for all. */
MUST_CHECK bool preset_make_login(const struct preset_capture *from, const char *agent,
                                  struct capture_record *capture, struct error *error);
/* Gives a new capture the preset's lists. */
MUST_CHECK bool preset_apply_capture(const struct preset_capture *from,
                                     struct capture_record *capture, struct error *error);

/* By pattern_check_typed. A preset is checked when it is used, so that a faulty one stops no other.
 */
MUST_CHECK bool preset_check_patterns(const struct preset *preset, struct error *error);

/* All presets: those built in, and the operator's own, which are presets/NAME.json in the home. */

/* Owns its presets, which are in order of name. Start it as {0}. */
struct preset_list {
    struct preset *items;
    size_t count;
};

/* The home need not exist, and may be NULL. An operator's preset replaces a built-in namesake. */
MUST_CHECK bool preset_list_load(struct preset_list *preset_list, const char *home,
                                 struct error *error);
void preset_list_release(struct preset_list *preset_list);

/* NULL if there is none. */
const struct preset *preset_list_find(const struct preset_list *preset_list, const char *name);
/* The same, with an error that suggests another name. */
MUST_CHECK const struct preset *preset_list_require(const struct preset_list *preset_list,
                                                    const char *name, struct error *error);
/* By a variable's usual name. The operator's own come first, and never share one. */
const struct preset *preset_list_find_variable(const struct preset_list *preset_list,
                                               const char *variable);
/* The coding agent's that has this command. The operator's own come first. */
const struct preset *preset_list_find_command(const struct preset_list *preset_list,
                                              const char *command);

/* The files of builtin/, which the Makefile turns into this table. */

struct builtin_preset {
    const char *name;
    const char *text;
};

/* Ended by one with no name. */
extern const struct builtin_preset builtin_presets[];
