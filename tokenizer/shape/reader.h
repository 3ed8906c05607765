/*
 * What the readers of the several shapes share. For shape.c and this folder only.
 *
 * A function named read_* returns false, having reported nothing, if the text is not of its shape.
 * Shapes nest, so the readers call each other, at most READER_DEPTH_MAX deep.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/shape/shape.h"

enum {
    READER_DEPTH_MAX = 6
};

struct reader {
    shape_visit *visit;
    void *context;
    struct shape shape;
    size_t parts; /* how many have been reported */
    unsigned depth;
    /* For the long blocks and the short: how the value spells one, and whether any such was
     * visited. */
    struct {
        struct slice latest;
        bool is_visited;
    } spelled[2];
    /* Nothing says that the text being read is secret, so an address in it is only an address. */
    bool is_in_public;
    const struct layer *layer; /* what holds the text being read; NULL for the value itself */
};

enum escaping {
    ESCAPING_NONE,
    ESCAPING_PERCENT,
    ESCAPING_FORM, /* the same, with a plus sign for a space */
    ESCAPING_JSON,
    ESCAPING_BACKSLASH, /* a backslash stands before a character that means itself */
    ESCAPING_DOUBLED,   /* the closing quote, which follows the text, is written twice within it */
    ESCAPING_HEX,
    ESCAPING_BASE64, /* in either alphabet, and perhaps in lines */
};

/* Decoded text, which remembers where each of its bytes was written. */
struct layer {
    struct slice text;

    struct reader *reader;
    const struct layer *outer;
    struct slice source;
    struct buffer bytes, spans;
};

/* Until the layer is closed, every part that is reported must lie in its `text`. */
void layer_open(struct layer *layer, struct reader *reader, struct slice source,
                enum escaping escaping);
void layer_close(struct layer *layer);

/* Each reports one private part. */
void report_text(struct reader *reader, struct slice part);
void report_number(struct reader *reader, struct slice number);
/* One of several that stand side by side, so that its mask also covers the ends of its neighbours.
 */
void report_number_among(struct reader *reader, struct slice number, struct slice numbers);
/* At the end: however oddly a value is escaped, one block is visited as the value has it. */
void report_unspelled(const struct reader *reader);
/* For a value in which nothing was reported. */
void report_whole(struct reader *reader, struct slice value);

/* Whether each byte is a letter, a digit or one of `others`. */
bool is_made_of(struct slice text, const char *others);
/* A name as people choose one, unlike the start of a random password. */
bool is_name(struct slice text);
/* One long random word, as opposed to several in camel case, a host or an address. */
bool is_opaque(struct slice text);
bool is_digits(struct slice text);
/* The offset of the first byte that is in `set`, or the length. */
size_t find_any(struct slice text, const char *set);
struct slice after_last(struct slice text, char separator);

/* shape.c: text that shows by itself what is private in it, such as a URL or a vendor's token. */
bool read_evident(struct reader *reader, struct slice text);
/* shape.c: text that is known to be secret. All of it is private, unless its shape says less. */
void report_secret(struct reader *reader, struct slice text);
/* shape.c: base64 of a file or of a login. */
bool read_base64(struct reader *reader, struct slice text);

/* token.c */
struct slice token_prefix(struct slice text);
bool read_token(struct reader *reader, struct slice text);
void report_token(struct reader *reader, struct slice text);

/* url.c */
bool read_url(struct reader *reader, struct slice text);
bool read_dsn(struct reader *reader, struct slice text);
bool read_login(struct reader *reader, struct slice text);

/* settings.c: which values of a list of settings count. The first three grow in turn. */
enum pick {
    PICK_NAMED,  /* those with a secret's name, and those that show a secret by themselves */
    PICK_RANDOM, /* those that look random */
    PICK_LONG,   /* those that are long enough to guard */
    PICK_REST,   /* those that PICK_NAMED leaves, if they are opaque and are not named as ids */
};

/* Returns how many settings the list has. */
size_t report_settings(struct reader *reader, struct slice list, char separator, enum pick pick);
bool read_settings(struct reader *reader, struct slice text, enum pick most);
bool read_lines(struct reader *reader, struct slice text);
bool read_json(struct reader *reader, struct slice text);

/* key.c */
bool read_key_file(struct reader *reader, struct slice text);
bool read_binary_key(struct reader *reader, struct slice bytes);
bool read_hex_key(struct reader *reader, struct slice text);
