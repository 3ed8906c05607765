/* The forms in which an agent's variables are printed. */
#pragma once

#include "proxy/environment/environment.h"
#include "tokenizer/base/json_writer.h"

#define ENVIRONMENT_FORMATS "shell, dotenv, docker or json"

enum environment_format {
    ENVIRONMENT_SHELL,  /* `export` lines for a POSIX shell */
    ENVIRONMENT_DOTENV, /* a .env file, quoted where needed */
    ENVIRONMENT_DOCKER, /* for `docker run --env-file`, which takes quotes for a part of the value
                         */
    ENVIRONMENT_JSON,
};

MUST_CHECK bool environment_format_parse(const char *name, enum environment_format *format);

/* In any format but JSON. An error for a value that the readers of .env files would disagree on. */
MUST_CHECK bool environment_append_lines(struct buffer *out, const struct environment *environment,
                                         enum environment_format format, struct error *error);
/* One flat object. */
void environment_write_json(struct json_writer *json, const char *key,
                            const struct environment *environment);
