/*
 * What the readers of the several shapes share.
 *
 * A function named read_* returns false, having reported nothing, if the text is not of its shape.
 * Shapes nest, as a URL does in JSON, so a reader hands a text that it has cut out back to shape.c,
 * which alone knows all the shapes. That goes at most READER_DEPTH_MAX deep.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/shape/shape.h"

enum {
    READER_DEPTH_MAX = 6
};

struct shape_reader {
    shape_visit *visit;
    void *context;
    /* For a nested text of any shape, and for one in base64. */
    bool (*read_evident)(struct shape_reader *reader, struct slice text);
    bool (*read_base64)(struct shape_reader *reader, struct slice text);
    struct shape shape;
    size_t parts; /* how many have been reported */
    unsigned depth;
    /* By `is_short`: the latest block as the value spells it, and whether any was visited so. */
    struct {
        struct slice latest;
        bool is_visited;
    } spelled[2];
    /* Nothing says that the text being read is secret, so an address in it is only an address. */
    bool is_in_public;
    const struct shape_layer *layer; /* what holds the text being read; NULL for the value itself */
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
struct shape_layer {
    struct slice text;

    struct shape_reader *reader;
    const struct shape_layer *outer;
    struct slice source;
    struct buffer bytes, spans;
};

/* Until the layer is closed, every part that is reported must lie in its `text`. */
void layer_open(struct shape_layer *layer, struct shape_reader *reader, struct slice source,
                enum escaping escaping);
void layer_close(struct shape_layer *layer);

/* Each reports one private part. */
void report_text(struct shape_reader *reader, struct slice part);
void report_number(struct shape_reader *reader, struct slice number);
/* One of several that stand side by side. Its mask also covers the ends of its neighbours. */
void report_number_among(struct shape_reader *reader, struct slice number, struct slice numbers);
/* At the end: however oddly a value is escaped, one block is visited as the value has it. */
void report_unspelled(const struct shape_reader *reader);
/* For a value in which nothing was reported. */
void report_whole(struct shape_reader *reader, struct slice value);

/* A name as people choose one, unlike the start of a random password. */
bool is_name(struct slice text);
/* One long random word, as opposed to several in camel case, a host or an address. */
bool is_opaque(struct slice text);
bool is_digits(struct slice text);
/* The offset of the first byte that is in `set`, or the length. */
size_t find_any(struct slice text, const char *set);
struct slice after_last(struct slice text, char separator);

/* token.c */
struct slice token_prefix(struct slice text);
bool read_token(struct shape_reader *reader, struct slice text);
void report_token(struct shape_reader *reader, struct slice text);
bool read_keys(struct shape_reader *reader, struct slice text);
/* For text that is known to be secret. All of it is private, unless its shape says less. */
void report_secret(struct shape_reader *reader, struct slice text);

/* url.c */
bool read_url(struct shape_reader *reader, struct slice text);
bool read_dsn(struct shape_reader *reader, struct slice text);
bool read_login(struct shape_reader *reader, struct slice text);

/* settings.c: which values of a list of settings count. The first three grow in turn. */
enum settings_pick {
    PICK_NAMED,  /* those with a secret's name, and those that show a secret by themselves */
    PICK_RANDOM, /* those that look random */
    PICK_LONG,   /* those that are long enough to guard */
    PICK_REST,   /* those that PICK_NAMED leaves, if they are opaque and are not named as ids */
};

/* Returns how many settings the list has. */
size_t report_settings(struct shape_reader *reader, struct slice list, char separator,
                       enum settings_pick pick);
bool read_settings(struct shape_reader *reader, struct slice text, enum settings_pick most);
bool read_lines(struct shape_reader *reader, struct slice text);
bool read_json(struct shape_reader *reader, struct slice text);

/* key.c */
bool read_key_file(struct shape_reader *reader, struct slice text);
bool read_binary_key(struct shape_reader *reader, struct slice bytes);
bool read_hex_key(struct shape_reader *reader, struct slice text);
