/* Reading a .env file. Programs disagree on the format, so what they would read apart is flagged.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

/* An assignment, a comment or a blank line. Its slices borrow from the file's text. */
struct dotenv_entry {
    size_t line;          /* the first, from 1 */
    struct slice lead;    /* all before the value or the comment, such as `export NAME = ` */
    struct slice name;    /* empty if it is no assignment */
    struct slice written; /* the value, with its quotes */
    struct slice value;   /* without them, and with its escapes as they are */
    struct slice tail;    /* the rest of the last line: spaces and a comment */
};

/* Start it with the text, whose lines end in LF, and with `line` at 1. */
struct dotenv_reader {
    struct slice rest;
    size_t line;
};

/* Call it while any text is left. An error gives the line's number, and never quotes the line. */
MUST_CHECK bool dotenv_read(struct dotenv_reader *reader, struct dotenv_entry *entry,
                            struct error *error);

/* Appends the value as shells and the dotenv libraries read its escapes. It is never longer. */
void dotenv_unescape(struct buffer *out, const struct dotenv_entry *entry);

/* Why programs would disagree on the entry's value, or NULL if they all read it as it stands. */
const char *dotenv_ambiguity(const struct dotenv_entry *entry);
