/* Takes typed values out of a secret's JSON. No problem quotes a value. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/secret_private.h"

void reading_fail(struct reading *reading, enum reason reason, const char *format, ...)
{
    struct sealed_problem *problem = reading->problem;
    if (problem->reason)
        return;
    problem->reason = reason;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(problem->error.text, sizeof problem->error.text, format, arguments);
    va_end(arguments);
}

/* A copy that lasts as long as the `sealed`. */
static struct secret *keep(struct reading *reading, const struct buffer *bytes)
{
    struct sealed *sealed = reading->sealed;
    struct secret **kept =
        reallocarray(sealed->kept, sealed->kept_count + 1, sizeof(struct secret *));
    if (kept)
        sealed->kept = kept;
    struct secret *copy = kept && !bytes->failed ? secret_new(buffer_view(bytes)) : NULL;
    if (copy)
        kept[sealed->kept_count++] = copy;
    else
        reading_fail(reading, REASON_OVERLOADED, "there is no memory to read it");
    return copy;
}

struct slice reading_keep_text(struct reading *reading, const struct buffer *bytes)
{
    const struct secret *copy = keep(reading, bytes);
    return copy ? secret_expose(copy) : (struct slice){0};
}

static void note_last(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(struct slice *)context = value;
}

struct slice json_member(struct slice object, const char *name)
{
    char pointer[sizeof "/client_credentials_processor"];
    (void)snprintf(pointer, sizeof pointer, "/%s", name);
    struct slice value = {0};
    bool found = json_locate(object, slice_of(pointer), note_last, &value) &&
                 !slice_equal(value, SLICE("null"));
    return found ? value : (struct slice){0};
}

struct slice reading_container(struct reading *reading, struct slice object, const char *name,
                               char opener)
{
    struct slice value = json_member(object, name);
    if (!value.length || value.data[0] == opener)
        return value;
    reading_fail(reading, REASON_SEALED_INVALID, "%s is not an %s", name,
                 opener == '{' ? "object" : "array");
    return (struct slice){0};
}

static struct slice unquote(struct reading *reading, struct slice value, const char *name,
                            enum reason reason)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(value.length);
    if (value.length && json_unquote_utf8(&text, value))
        return reading_keep_text(reading, &text);
    if (value.length)
        reading_fail(reading, reason, "%s must be text", name);
    return (struct slice){0};
}

struct slice reading_unquote(struct reading *reading, struct slice value, const char *name)
{
    return unquote(reading, value, name, REASON_SEALED_INVALID);
}

struct slice reading_text(struct reading *reading, struct slice object, const char *name)
{
    return reading_unquote(reading, json_member(object, name), name);
}

struct slice reading_parameter(struct reading *reading, const char *name)
{
    return unquote(reading, json_member(reading->parameters, name), name, REASON_BAD_REQUEST);
}

struct slice reading_required(struct reading *reading, struct slice object, const char *name)
{
    struct slice text = reading_text(reading, object, name);
    if (!text.length)
        reading_fail(reading, REASON_SEALED_INVALID, "%s is missing", name);
    return text;
}

static struct secret *keep_secret(struct reading *reading, const struct buffer *bytes,
                                  const char *name)
{
    if (bytes->failed)
        reading_fail(reading, REASON_SEALED_INVALID, "%s is longer than 16 KiB", name);
    return reading->problem->reason ? NULL : keep(reading, bytes);
}

struct secret *reading_secret(struct reading *reading, struct slice object, const char *name)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_append(&bytes, reading_required(reading, object, name));
    return keep_secret(reading, &bytes, name);
}

struct secret *reading_bytes(struct reading *reading, struct slice object, const char *name)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    /* Ruby and MIME break base64 into lines, which Go overlooks. */
    SCOPED(buffer_release) struct buffer joined = BUFFER_UP_TO(SEALED_TEXT_MAX);
    for (struct slice lines = reading_required(reading, object, name); lines.length;) {
        struct slice line = slice_cut(&lines, '\n');
        buffer_append(&joined, slice_take(line, line.length - slice_ends_with(line, SLICE("\r"))));
    }
    bool decoded = !joined.failed && base64_decode(&bytes, buffer_view(&joined));
    if (!bytes.failed && (!decoded || !buffer_length(&bytes)))
        reading_fail(reading, REASON_SEALED_INVALID, "%s must be in base64", name);
    return keep_secret(reading, &bytes, name);
}

struct slice reading_choice(struct reading *reading, struct slice settings, const char *name)
{
    struct slice pinned = reading_text(reading, settings, name);
    struct slice asked = reading_parameter(reading, name);
    if (pinned.length && asked.data && !slice_equal(asked, pinned))
        reading_fail(reading, REASON_BAD_REQUEST, "it does not allow this %s", name);
    return pinned.length ? pinned : asked;
}

void reading_set_mint(struct reading *reading, struct mint mint)
{
    if (reading->sealed->mint.kind)
        reading_fail(reading, REASON_BAD_REQUEST, "a request can ask for only one new token");
    mint.json = reading->json;
    reading->sealed->mint = mint;
}
