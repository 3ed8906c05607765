/* What `secret import` knows of a .env file: import.c stores it, and import_copy.c prints it. */
#pragma once

#include "proxy/preset/dotenv.h"
#include "proxy/preset/suspicion.h"
#include "proxy/store/home.h"

/* A value with no known destination, which becomes a guard-only secret. */
struct guarded {
    const struct item *item;
    bool is_in_comment;
    struct slice stem; /* of its name */
    struct secret *value;
    char name[RECORD_NAME_LENGTH_MAX + 1]; /* once it is registered, or found to be */
    bool is_new;
};

struct item {
    struct dotenv_entry entry;
    char name[RECORD_NAME_LENGTH_MAX + 1]; /* empty if there is none, or it is too long */
    const struct preset *preset;
    struct secret *value;        /* NULL unless it is to be registered */
    const struct item *first;    /* an earlier one with this name and value, or NULL */
    struct secret_record record; /* once it is registered */
    bool is_new;
    bool is_gateway; /* it names the destination of a key */
    bool is_suspect; /* by its name */
    /* Why nothing of a suspect value or comment is guarded. */
    const char *unguarded, *comment_unguarded;
};

struct import {
    struct buffer text;
    struct preset_list preset_list;
    struct suspects suspects;
    struct item *items;
    struct field *variables; /* the name and the value of each item */
    size_t count;
    struct guarded *guarded;
    size_t guarded_count;
    struct buffer names; /* of the new secrets */
    bool failed;         /* a value could not be added to those */
};

/* Prints the file with placeholders, and says on stderr what became of each line. */
MUST_CHECK bool import_print_copy(struct home *home, const struct import *import,
                                  struct error *error);
