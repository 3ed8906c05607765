#include "proxy/environment/formats.h"

#include <string.h>

#include "proxy/base/text.h"

bool environment_format_parse(const char *name, enum environment_format *format)
{
    static const char *const names[] = {[ENVIRONMENT_SHELL] = "shell",
                                        [ENVIRONMENT_DOTENV] = "dotenv",
                                        [ENVIRONMENT_DOCKER] = "docker",
                                        [ENVIRONMENT_JSON] = "json"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_equal(name, names[i])) {
            *format = (enum environment_format)i;
            return true;
        }
    }
    return false;
}

/* Some readers take a backslash before the closing quote for an escape, and read on past it. */
static bool append_dotenv_value(struct buffer *out, const struct variable *variable,
                                struct error *error)
{
    const char *value = variable->value;
    if (!strchr(value, '\'') && !slice_ends_with(slice_of(value), SLICE("\\")))
        text_append_shell_word(out, slice_of(value));
    else if (!strpbrk(value, "\"$`\\"))
        buffer_printf(out, "\"%s\"", value);
    else
        return error_set(error,
                         "the value of %s has no quoting that all readers of .env files "
                         "agree on; use a plainer --dir or placeholder, or another --format",
                         variable->name);
    return true;
}

bool environment_append_lines(struct buffer *out, const struct environment *environment,
                              enum environment_format format, struct error *error)
{
    for (size_t i = 0; i < environment->count; i++) {
        const struct variable *variable = &environment->items[i];
        buffer_printf(out, "%s%s=", format == ENVIRONMENT_SHELL ? "export " : "", variable->name);
        if (format == ENVIRONMENT_SHELL)
            text_append_shell_word(out, slice_of(variable->value));
        else if (format == ENVIRONMENT_DOCKER)
            buffer_append_text(out, variable->value);
        else if (!append_dotenv_value(out, variable, error))
            return false;
        buffer_append_byte(out, '\n');
    }
    return true;
}

void environment_write_json(struct json_writer *json, const char *key,
                            const struct environment *environment)
{
    json_open(json, key, '{');
    for (size_t i = 0; i < environment->count; i++)
        json_string(json, environment->items[i].name, environment->items[i].value);
    json_close(json, '}');
}
