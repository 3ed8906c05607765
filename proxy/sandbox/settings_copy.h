/* The text of a file of settings, without its unregistered credentials. */
#pragma once

#include "proxy/sandbox/environment.h"
#include "proxy/sandbox/redact.h"

/* What is taken of a package manager's file. Each list has globs of SECTION.KEY, or is NULL. */
struct registry_format {
    const char *const *keys;
    const char *const *credentials; /* these stay only as a granted secret or as ${NAME} */
    const char *const *providers;   /* cargo's sources of tokens, of which one works inside */
    bool is_pythons;                /* a colon may end a key, and indenting continues a value */
};

struct settings_copy {
    struct judge judge;
    const struct text_list *granted; /* the names of the command's secrets */
    const struct environment *environment;
    const struct registry_format *format; /* NULL: every key is taken */
    const char *defaults;                 /* a JSON object, or NULL */
    struct buffer out;                    /* it may still hold registered secrets */
    struct text_list left_out;            /* the names of the settings that look secret */
};

void settings_copy_release(struct settings_copy *copy);
/* Of INI or TOML. */
void settings_copy_lines(struct settings_copy *copy, struct slice text);
/* It changes `text`. `name` is the file's, for a warning. */
void settings_copy_json(struct settings_copy *copy, const char *name, struct buffer *text);
