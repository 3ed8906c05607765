/*
 * What a secret's shape says about which of its bytes are public and which are private.
 *
 * A private part is a password, a signature, a key's private number or a token's random stretch,
 * without the escaping that it has in the value. It is cut into blocks that never overlap: with
 * sliding ones, an agent that knew a piece could guess the next byte.
 */
#pragma once

#include "tokenizer/secret.h"

enum {
    /* Fewer private bytes than this cannot be told from ordinary text, and could be guessed. */
    SHAPE_PRIVATE_MIN = 16,
    SHAPE_BLOCK_MAX = 72,
};

struct shape_block {
    /* It lives during the visit, and so do the bytes of the same part before and after it. */
    struct slice text;
    size_t before, after;
    bool is_short;  /* it stands for under SHAPE_PRIVATE_MIN private bytes */
    bool is_number; /* raw bytes of a key, which are not text */
};

struct shape {
    bool has_long_part, has_short_part;
    /* Nothing in it is private by its shape, so all of it counts as one short part. */
    bool is_public;
    /* Its shape says where the private part is, as opposed to its being one bare token. */
    bool is_compound;
    /* It would be known for a secret even if nobody had said so, as a URL with a password is. */
    bool is_evident;
    bool is_token;   /* a JWT or a vendor's key, by itself */
    bool is_address; /* a URL in which only the path, or a parameter of no known name, is private */
    /* Something that is not looked for may be private too, such as a user name that is random. */
    bool has_doubtful_part;
    bool is_json;
    bool failed; /* there was no memory, so blocks may have been left out */
};

typedef void shape_visit(void *context, const struct shape_block *block);

/*
 * Visits each block, and then the same block as the value spells it, if that differs. `visit` may
 * be NULL.
 */
struct shape shape_read(struct slice value, shape_visit *visit, void *context);

/* The same with no visits, for code that may not read the bytes. */
struct shape shape_of(const struct secret *secret);

/* The vendor's public prefix (`ghp_`), as static text; empty if there is none. */
struct slice shape_prefix(const struct secret *secret);

/* Of a signed JWT, its header and claims, each with its dot. Empty for any other text. */
struct slice shape_jwt_claims(struct slice text);

/* Whether some private part is long enough to be looked for in all traffic. */
bool shape_is_guardable(const struct secret *secret);

/* Whether some private part is too short for that. A value may have parts of both sorts. */
bool shape_has_short_part(const struct secret *secret);

/* Whether each byte is a letter, a digit or one of `others`. */
bool shape_is_made_of(struct slice text, const char *others);
/* Whether the text looks drawn at random, as opposed to being made of words and numbers. */
bool shape_is_random(struct slice text);
/* Whether it has no control character but tabs and line ends. */
bool shape_is_text(struct slice text);
bool shape_is_uuid(struct slice text);
/* Whether it is a path made of words, such as /etc/ssl/client.key. */
bool shape_is_path(struct slice text);
