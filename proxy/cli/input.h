/*
 * What a command reads beside its arguments: a file, a variable or stdin. Every command that a
 * server may run gets those through input_get alone, which on a server looks only at what the
 * client has sent. So no argument can make a server read a file or a variable of its own. On the
 * client, the command line says what is read, and the server has no say in that.
 */
#pragma once

#include "proxy/cli/command.h"

struct input {
    const char *name; /* in a request */
    size_t limit;

    bool is_text_file;               /* or stdin, if its name is "-" */
    const struct cli_option *option; /* that names the file; NULL for the first operand */
    bool hides_path;                 /* in errors, since a mistake may put a secret there */

    /* For any other: reads it from this machine, or sets the call's error. It may be NULL. */
    bool (*read_here)(struct call *call, struct buffer *out);
};

#define INPUTS(...) ((const struct input *const[]){__VA_ARGS__, NULL})

/* `*out` holds nothing yet. It gets the input's limit as its cap, and is to be released. */
MUST_CHECK bool input_get(struct call *call, const struct input *input, struct buffer *out);

/* Whether it was sent, or is to be. */
bool input_is_given(const struct call *call, const struct input *input);
/* Adds it to what a client is to send. */
void input_give(struct call *call, const struct input *input, struct slice content);
/* The same for all that the command lists, up to the first that cannot be read. */
MUST_CHECK bool input_gather(struct call *call);
