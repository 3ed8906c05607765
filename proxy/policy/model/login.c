#include "proxy/policy/model/login.h"

#include <stdlib.h>

#include "tokenizer/base/ascii.h"

enum {
    VARIABLE_LENGTH_MAX = 255
};

void login_release(struct login *login)
{
    text_list_clear(&login->usual_hosts);
    free(login->git_user);
    text_list_clear(&login->env);
    text_list_clear(&login->env_elsewhere);
    text_list_clear(&login->files);
    *login = (struct login){0};
}

static const char *meaning_of(struct slice rest, const struct login_words *words)
{
    if (slice_starts_with(rest, SLICE("{placeholder}")))
        return words->placeholder;
    if (slice_starts_with(rest, SLICE("{host}")))
        return words->host;
    return slice_starts_with(rest, SLICE("{origin}")) ? words->origin : NULL;
}

bool login_expand(struct buffer *out, struct slice template, const struct login_words *words,
                  struct error *error)
{
    for (;;) {
        size_t plain = slice_find_byte(template, '{');
        buffer_append(out, slice_take(template, plain));
        template = slice_drop(template, plain);
        if (!template.length)
            return true;
        const char *meaning = meaning_of(template, words);
        if (!meaning)
            return error_set(error, "braces may only hold placeholder, host or origin");
        buffer_append_text(out, meaning);
        (void)slice_cut(&template, '}');
    }
}

bool login_check_template(const char *template, struct error *error)
{
    SCOPED(buffer_release) struct buffer nowhere = BUFFER_UP_TO(0);
    return login_expand(&nowhere, slice_of(template), &(struct login_words){"", "", ""}, error);
}

bool variable_check_name(struct slice name, struct error *error)
{
    bool valid = name.length && name.length <= VARIABLE_LENGTH_MAX && !ascii_is_digit(name.data[0]);
    for (size_t i = 0; i < name.length; i++)
        valid = valid && (ascii_is_alnum(name.data[i]) || name.data[i] == '_');
    return valid || error_set(error, "bad variable name: use letters, digits and '_', "
                                     "and do not start with a digit");
}
