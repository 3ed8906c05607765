/*
 * Importing a .env file. Each variable that has a preset becomes a secret for its vendor or its
 * gateway, and each other value that looks secret becomes a guard-only one. All of them are stored,
 * or none. What became of each line is left here, for a front end to report.
 */
#pragma once

#include "proxy/admin/admin.h"
#include "proxy/preset/dotenv.h"
#include "proxy/preset/secret_guess.h"

/* A value with no known destination, which becomes a guard-only secret. */
struct import_guarded {
    const struct import_item *item;
    bool is_in_comment;
    struct slice stem; /* of its name */
    struct buffer text;
    struct secret *value;
    struct secret_record record;           /* of a new one */
    unsigned number;                       /* that makes the name unique; 1 is not written */
    char name[RECORD_NAME_LENGTH_MAX + 1]; /* once it is registered, or found to be */
    bool is_new;
};

struct import_item {
    struct dotenv_entry entry;
    char name[RECORD_NAME_LENGTH_MAX + 1]; /* empty if there is none, or it is too long */
    const struct preset *preset;
    struct secret *value;            /* NULL unless it is to be registered */
    const struct import_item *first; /* an earlier one with this name and value, or NULL */
    struct secret_record record;     /* once it is registered */
    bool is_new;
    const struct field *gateway; /* the variable that names its own destination, or NULL */
    bool has_sought_gateway;     /* and found it, or that there is none */
    bool is_gateway;             /* it names the destination of a key */
    bool is_suspect;             /* by its name */
    /* Why nothing of a suspect value or comment is guarded. */
    const char *unguarded, *comment_unguarded;
};

/* Fill in the first four, and release it in any case. */
struct import {
    struct buffer text;
    struct preset_list preset_list;
    /* Refuses a value that is a likely mistake for such a secret, or puts what was meant in its
     * place.
     */
    bool (*check_value)(void *context, struct secret **value, const char *name,
                        const struct secret_record *draft, struct error *error);
    void *context;

    struct suspects suspects;
    struct import_item *items;
    struct field *variables; /* the name and the value of each item */
    size_t count;
    struct import_guarded *guarded;
    size_t guarded_count;
    bool failed; /* a value could not be added to those */
    struct text_list warnings;
};

void import_release(struct import *import);

/* Reads the text and decides what is to be stored. It needs no home. */
MUST_CHECK bool import_parse(struct import *import, struct error *error);
MUST_CHECK bool admin_import(const struct admin *admin, const struct actor *actor,
                             struct import *import, struct error *error);
