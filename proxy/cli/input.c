#include "proxy/cli/input.h"

#include <fcntl.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "tokenizer/base/encode.h"

static bool read_text(struct call *call, const struct input *input, struct buffer *out)
{
    const char *path = input->option ? call_value(call, input->option) : call->operands[0];
    if (!path)
        return error_set(&call->error, "no file is named");
    if (text_equal(path, "-"))
        return text_file_read(STDIN_FILENO, "stdin", out, &call->error);
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(&call->error, "cannot open %s",
                               input->hides_path ? "the file" : path);
    return text_file_read(fd, path, out, &call->error);
}

static bool find(const struct call *call, const struct input *input, struct slice *base64)
{
    for (struct slice words = buffer_view(&call->inputs); words.length;) {
        *base64 = slice_cut(&words, ' ');
        if (slice_equal(slice_cut(base64, ':'), slice_of(input->name)))
            return true;
    }
    return false;
}

bool input_is_given(const struct call *call, const struct input *input)
{
    struct slice base64;
    return find(call, input, &base64);
}

bool input_get(struct call *call, const struct input *input, struct buffer *out)
{
    *out = BUFFER_UP_TO(input->limit);
    struct slice base64;
    if (find(call, input, &base64))
        return (base64_decode(out, base64) && !out->failed) ||
               error_set(&call->error, "the input \"%s\" must be at most %zu bytes, in base64",
                         input->name, input->limit);
    struct served_call *served = call->served;
    if (!served && input->is_text_file)
        return read_text(call, input, out);
    if (!served && input->read_here)
        return input->read_here(call, out);
    if (served && served->unread)
        return error_set(&call->error, "%s", served->unread);
    if (served)
        served->wanted = input->name;
    return error_set(&call->error, "the input \"%s\" was not sent", input->name);
}

void input_give(struct call *call, const struct input *input, struct slice content)
{
    buffer_printf(&call->inputs, "%s%s:", buffer_length(&call->inputs) ? " " : "", input->name);
    base64_encode(&call->inputs, content);
}

bool input_gather(struct call *call)
{
    for (const struct input *const *row = call->command->remote.inputs; row && *row; row++) {
        SCOPED(buffer_release) struct buffer content = {0};
        if (!input_get(call, *row, &content))
            return false;
        input_give(call, *row, buffer_view(&content));
    }
    return true;
}
