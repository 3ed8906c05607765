#include "tokenizer/secret.h"

#include <stdlib.h>
#include <string.h>

struct secret {
    size_t length;
    char bytes[];
};

struct secret *secret_new(struct slice value)
{
    struct secret *secret = malloc(sizeof *secret + value.length);
    if (!secret)
        return NULL;
    secret->length = value.length;
    if (value.length)
        memcpy(secret->bytes, value.data, value.length);
    return secret;
}

void secret_free(struct secret **secret)
{
    if (*secret)
        explicit_bzero((*secret)->bytes, (*secret)->length);
    free(*secret);
    *secret = NULL;
}

size_t secret_length(const struct secret *secret)
{
    return secret->length;
}

struct slice secret_expose(const struct secret *secret)
{
    return (struct slice){secret->bytes, secret->length};
}
