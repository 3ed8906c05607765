#include "proxy/cli/output.h"

#include <stdio.h>

bool output_text(const struct buffer *text, struct error *error)
{
    if (text->failed)
        return error_set(error, "out of memory");
    struct slice bytes = buffer_view(text);
    if (bytes.length && fwrite(bytes.data, 1, bytes.length, stdout) != bytes.length)
        return error_set_errno(error, "cannot write to stdout");
    return true;
}

bool output_json(struct json_writer *json, struct error *error)
{
    buffer_append_byte(json->out, '\n');
    return output_text(json->out, error);
}

bool output_line(const char *text, struct error *error)
{
    return puts(text) != EOF || error_set_errno(error, "cannot write to stdout");
}

bool output_flush(struct error *error)
{
    if (fflush(stdout))
        return error_set_errno(error, "cannot write to stdout");
    return !ferror(stdout) || error_set(error, "cannot write to stdout");
}

void output_append_size(struct buffer *out, uint64_t bytes)
{
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(UNITS); unit++)
        amount /= 1024;
    buffer_printf(out, "%.*f %s", unit ? 1 : 0, amount, UNITS[unit]);
}
